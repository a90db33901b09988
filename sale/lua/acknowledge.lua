-- Records what a consumer made of its entries, and trims the log.
--
-- ARGV: the group; the idle time to give an entry that is to be retried; after how many
--   rejections an entry's rejected events are parked; then for each entry its id, its number of
--   events, its outcome, the number of rejected events, and each of those. An outcome is
--   'done', 'retry', 'reject' (a retry that counts) or 'park'.
-- Answer: the number of events parked.
--
-- From segment.lua: STATE, EVENTS, PARKED, FIRST_ARG, int, push
-- From log.lua: run
-- From trim.lua: trim
-- From group.lua: GROUP, CONSUMER, DONE
local idle, mostRejections = ARGV[FIRST_ARG + 1], tonumber(ARGV[FIRST_ARG + 2])
local FIRST_ENTRY = FIRST_ARG + 3

local function acknowledge(segment)
  local i, acknowledged, parked, finished = FIRST_ENTRY, 0, 0, {}
  while i <= #ARGV do
    local id, count, outcome, rejected = ARGV[i], ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3])
    local rejections = 'strikes:' .. GROUP .. ':' .. id -- the field that counts them
    local over = outcome == 'done' or outcome == 'park'
    if not over then
      local pending = #redis.call('XCLAIM', EVENTS, GROUP, CONSUMER, 0, id, 'IDLE', idle, 'JUSTID') > 0
      over = pending and outcome == 'reject' and redis.call('HINCRBY', STATE, rejections, 1) >= mostRejections
    end
    -- Only the first acknowledgement counts, whichever worker sends it.
    if over and redis.call('XACK', EVENTS, GROUP, id) == 1 then
      for k = 1, rejected do redis.call('HSET', PARKED, GROUP .. ' ' .. id .. ' ' .. k, ARGV[i + 3 + k]) end
      acknowledged, parked = acknowledged + count, parked + rejected
      push(finished, rejections)
    end
    i = i + 4 + rejected
  end
  if #finished == 0 then return 0 end
  redis.call('HDEL', STATE, unpack(finished))
  redis.call('HINCRBY', STATE, DONE, int(acknowledged))
  trim(segment)
  return parked
end

return run('read', acknowledge)
