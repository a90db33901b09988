-- Sends free units to another segment. A repeat may send more, which loses nothing.
--   ARGV[2]  the receiving segment
--   ARGV[3]  the most units to send
-- Replies with all the units ever sent to that segment.
local s, trouble = load(ARGV[1])
if not s then return trouble end
local field, units = 'sent:' .. ARGV[2], math.min(s.available, tonumber(ARGV[3]))
local sent = (redis.call('HGET', STATE, field) or 0) + units
redis.call('HSET', STATE, 'available', int(s.available - units), field, int(sent))
return sent
