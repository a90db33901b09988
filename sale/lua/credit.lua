-- Takes in what another segment has sent. The count is cumulative, so a repeated
-- or late credit adds nothing.
--
-- ARGV: the sending segment; all the units that it has ever sent here, which it can no longer forget.
-- Answer: the units now available.
--
-- From segment.lua: STATE, FIRST_ARG, int
-- From log.lua: run
local sender, sent = unpack(ARGV, FIRST_ARG)
local field = 'received:' .. sender

local function credit(segment)
  local units = sent - (redis.call('HGET', STATE, field) or 0)
  if units <= 0 then return segment.available end
  redis.call('HSET', STATE, 'available', int(segment.available + units), field, sent)
  return segment.available + units
end

return run('trade', credit)
