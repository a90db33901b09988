-- A batch of guarded operations. Each compares a holder's fences with their stamps,
-- and then runs its commands.
--
-- ARGV: the ms to keep a stamp; then for each operation
--   its step:
--     stamp   raise the stamps, and return the replies of the commands
--     write   need the holder's own stamps
--     held    likewise, but where a name has no stamp, its lock will do
--   the numbers of its checks, its commands and its further keys
--   for each check: the fence; the lowest stamp that a write accepts, '=' for
--     the fence, or '' for a shared holder, which never stamps; the grant's id and its
--     '|FENCE|', or '' if the lock is not to be checked
--   for each command: its length and its words
-- KEYS, for each operation: the data's first key; for each check the stamp and, if
--   the lock is checked, the lock key and the backup; the further keys.
-- Reply, for each operation:
--   0, or {'done', replies...}
--   {'refused', check, stamp}    nothing was changed; the stamp is '' if the lock refused
--   {'failed', command, error}   those before it ran; command is 0 if a stamp failed
--include holder.lua
local CHECK_SIZE, ID_LENGTH = 3, 32
local KEYS, ARGV, call, tryCall, sub = KEYS, ARGV, redis.call, redis.pcall, string.sub
local retention = ARGV[1]

-- Fences are compared as digits, since Lua's numbers hold only 53 bits.
local function above(a, b)
  return #a > #b or #a == #b and a > b
end

-- Returns nothing if the holder may go on, and otherwise the stamp to report.
local function refusal(step, stamp, key, fence, least, holder)
  if not stamp and holder ~= '' then
    -- Update leaves no stamp, so only the lock can tell that a later holder came.
    -- Shared holders are not told apart: any of them shows that no writer is at work.
    local value = call('GET', KEYS[key + 1])
    if not (least == '' and value == '~shared')
      and not isHolder(value, sub(holder, 1, ID_LENGTH), sub(holder, ID_LENGTH + 1), KEYS[key + 1], KEYS[key + 2]) then
      return ''
    elseif step == 'held' then
      return nil
    end
  end
  stamp = stamp or '0'
  if not string.find(stamp, '^%d+$') or above(stamp, fence) or step ~= 'stamp' and (least == '=' or above(least, stamp)) then
    return stamp == '' and '?' or stamp
  end
end

local function perform(step, firstKey, firstCheck, firstCommand, commands)
  -- Setting a stamp also keeps it for longer, which the acquire has done for 'held'.
  local key, setStamps = firstKey, step ~= 'held'
  for at = firstCheck, firstCommand - 1, CHECK_SIZE do
    local stamp = call('GET', KEYS[key])
    if stamp ~= ARGV[at] then
      local refused = refusal(step, stamp, key, ARGV[at], ARGV[at + 1], ARGV[at + 2])
      if refused then
        return { 'refused', (at - firstCheck) / CHECK_SIZE + 1, refused }
      end
      setStamps = true
    end
    key = key + (ARGV[at + 2] == '' and 1 or 3)
  end
  key = firstKey
  for at = firstCheck, setStamps and firstCommand - 1 or 0, CHECK_SIZE do
    if ARGV[at + 1] ~= '' then
      call('SET', KEYS[key], ARGV[at], 'PX', retention)
    end
    key = key + (ARGV[at + 2] == '' and 1 or 3)
  end

  local replies, at = step == 'stamp' and commands > 0 and { 'done' }, firstCommand
  for command = 1, commands do
    local last = at + ARGV[at]
    local reply = tryCall(unpack(ARGV, at + 1, last))
    if type(reply) == 'table' and reply.err then
      return { 'failed', command, reply.err }
    elseif replies then
      replies[command + 1] = reply or false
    end
    at = last + 1
  end
  return replies or 0
end

local reply, count, key, at, lastArg = {}, 0, 1, 2, #ARGV
while at <= lastArg do
  local step, commands, furtherKeys = ARGV[at], ARGV[at + 2] + 0, ARGV[at + 3]
  local firstCheck = at + 4
  local firstCommand = firstCheck + CHECK_SIZE * ARGV[at + 1]
  -- Scripts do not roll back, so one operation's error must not cost the others their replies.
  local ok, outcome = pcall(perform, step, key + 1, firstCheck, firstCommand, commands)
  if not ok then
    outcome = { 'failed', 0, outcome.err or tostring(outcome) }
  end
  if outcome ~= 0 and outcome[1] == 'failed' and string.find(outcome[3], 'READONLY', 1, true) == 1 then
    return redis.error_reply(outcome[3]) -- the client must leave a demoted primary
  end
  count = count + 1
  reply[count] = outcome

  key, at = key + 1 + furtherKeys, firstCommand
  for check = firstCheck, firstCommand - 1, CHECK_SIZE do
    key = key + (ARGV[check + 2] == '' and 1 or 3)
  end
  for _ = 1, commands do
    at = at + 1 + ARGV[at]
  end
end
return reply
