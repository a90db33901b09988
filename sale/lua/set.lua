-- Sets fields of the state hash, if one of them has an expected value.
--   ARGV[2]  the field to test
--   ARGV[3]  the values that it may have, separated by spaces
--   then     field, value, ...
-- Replies 1 if it set them and 0 if not.
local epoch, value = unpack(redis.call('HMGET', STATE, 'epoch', ARGV[2]))
if epoch ~= ARGV[1] then return 'stale' end
if not string.find(' ' .. ARGV[3] .. ' ', ' ' .. value .. ' ', 1, true) then return 0 end
evenIfFull()
redis.call('HSET', STATE, unpack(ARGV, 4))
return 1
