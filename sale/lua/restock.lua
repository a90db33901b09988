-- Adds stock to the home segment, once for each key.
--   ARGV[2]  the restock's field
--   ARGV[3]  the units
--   ARGV[4]  the largest total allowed
-- Replies with the units that the key has added, or 0 if the total would be too large.
local s, trouble = load(ARGV[1])
if not s then return trouble end
local earlier = redis.call('HGET', ORDERS, ARGV[2])
if earlier then return tonumber(earlier) end

local units = tonumber(ARGV[3])
local total = redis.call('HGET', STATE, 'total') + units
if total > tonumber(ARGV[4]) then return 0 end
s.available, s.returned = s.available + units, s.returned + units
push(s.records, ARGV[2], ARGV[3])
commit(s)
redis.call('HSET', STATE, 'total', int(total))
return units
