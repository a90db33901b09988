-- Gives the segment new settings, and with them its next stage.
--
-- ARGV: the revision that they replace, for the home segment, which decides between changes,
--   or 'copy' if it is enough that they are later; their revision; the stage; the settings
--   as the log has them; then field, value, ... for the state hash.
-- Answer: 'set', 'outdated', or 'forbidden' if the life cycle has no such step.
--
-- From lifecycle.lua: mayBecome
-- From segment.lua: STATE, FIRST_ARG, int, evenIfFull
-- From log.lua: appendToLog, run
local replaced, revision, stage, record = unpack(ARGV, FIRST_ARG, FIRST_ARG + 3)
local FIRST_FIELD = FIRST_ARG + 4

local function setSettings(segment)
  if tonumber(revision) <= segment.revision then return 'outdated' end
  if replaced ~= 'copy' and tonumber(replaced) ~= segment.revision then return 'outdated' end
  if not mayBecome(segment.stage, stage) then return 'forbidden' end
  evenIfFull()
  if stage == 'open' then redis.call('HDEL', STATE, 'incomplete') end
  redis.call('HSET', STATE, 'stage', stage, 'changed', int(segment.now), unpack(ARGV, FIRST_FIELD))
  appendToLog(segment, 0, '=\0' .. record)
  return 'set'
end

return run('read', setSettings)
