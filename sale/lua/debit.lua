-- Sends free units to another segment. A repeat may send more, which loses nothing.
--
-- ARGV: the receiving segment; the most units to send.
-- Answer: all the units ever sent to that segment.
--
-- From segment.lua: STATE, FIRST_ARG, int
-- From log.lua: appendToLog, run
local receiver, most = ARGV[FIRST_ARG], tonumber(ARGV[FIRST_ARG + 1])
local field = 'sent:' .. receiver

local function debit(segment)
  local units = math.max(0, math.min(segment.available, most))
  local sent = (redis.call('HGET', STATE, field) or 0) + units
  segment.available = segment.available - units
  redis.call('HSET', STATE, field, int(sent), 'available', int(segment.available))
  -- If Redis lost the debit and kept the credit, the units would be sold twice. With an
  -- entry in the log, the database notices that loss.
  if segment.stored then appendToLog(segment, 0, '') end
  return sent
end

return run('trade', debit)
