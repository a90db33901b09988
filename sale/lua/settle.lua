-- Records what a worker made of its entries, and trims the stream.
--   ARGV[3]  the idle time to give an entry that is to be retried
--   ARGV[4]  the number of strikes at which an entry's rejected events are parked
--   then     for each entry: id, n, verdict, the number of rejected events, and each of those
-- A verdict is 'done', 'retry', 'strike' (a retry that counts) or 'park'.
-- Replies with the number of events parked.
local s, trouble = load(ARGV[1])
if not s then return trouble end

local i, acknowledged, parked, finished = 5, 0, 0, {}
while i <= #ARGV do
  local id, n, verdict, rejected = ARGV[i], ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3])
  local strikes = 'strikes:' .. GROUP .. ':' .. id
  local over = verdict == 'done' or verdict == 'park'
  if not over then
    local pending = #redis.call('XCLAIM', EVENTS, GROUP, CONSUMER, 0, id, 'IDLE', ARGV[3], 'JUSTID') > 0
    over = pending and verdict == 'strike' and redis.call('HINCRBY', STATE, strikes, 1) >= tonumber(ARGV[4])
  end
  -- Only the first acknowledgement counts, whichever worker sends it.
  if over and redis.call('XACK', EVENTS, GROUP, id) == 1 then
    for k = 1, rejected do redis.call('HSET', PARKED, GROUP .. ' ' .. id .. ' ' .. k, ARGV[i + 3 + k]) end
    acknowledged, parked = acknowledged + n, parked + rejected
    push(finished, strikes)
  end
  i = i + 4 + rejected
end
if #finished == 0 then return 0 end
redis.call('HDEL', STATE, unpack(finished))
redis.call('HINCRBY', STATE, DONE, int(acknowledged))

-- Keep everything from the oldest entry that any group has pending or has not read.
local keepTime, keepSequence = math.huge, 0
for _, group in ipairs(redis.call('XINFO', 'GROUPS', EVENTS)) do
  group = mapOf(group)
  local oldest = group.pending > 0 and redis.call('XPENDING', EVENTS, group.name)[2]
  local time, sequence = string.match(oldest or group['last-delivered-id'], '(%d+)%-?(%d*)')
  time, sequence = tonumber(time), (tonumber(sequence) or 0) + (oldest and 0 or 1)
  if time < keepTime or time == keepTime and sequence < keepSequence then keepTime, keepSequence = time, sequence end
end
if redis.call('XTRIM', EVENTS, 'MINID', int(keepTime) .. '-' .. int(keepSequence)) > 0 then
  redis.call('HSET', STATE, 'trimmed', '1')
end
return parked
