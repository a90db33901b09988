-- Takes in what another segment has sent. The count is cumulative, so a repeated
-- or late credit adds nothing.
--   ARGV[2]  the sending segment
--   ARGV[3]  all the units that it has ever sent here, as its replicas also know
-- Replies with the units now available.
local s, trouble = load(ARGV[1])
if not s then return trouble end
local field = 'received:' .. ARGV[2]
local units = ARGV[3] - (redis.call('HGET', STATE, field) or 0)
if units <= 0 then return s.available end
redis.call('HSET', STATE, 'available', int(s.available + units), field, ARGV[3])
return s.available + units
