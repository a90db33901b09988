-- Lays out a segment, unless it is there already.
--   ARGV[2]  the incarnation
--   ARGV[3]  'creating', or 'restoring', which also replaces what is damaged and
--            keeps the orders of what is not
--   then     the fields of a new state hash
-- Replies 1, or 'foreign' if the keys belong to another sale of this name.
local epoch, incarnation, orders = unpack(redis.call('HMGET', STATE, 'epoch', 'incarnation', 'orders'))
if epoch == ARGV[1] then return 1 end

if ARGV[3] == 'creating' then
  if redis.call('EXISTS', unpack(KEYS)) > 0 then return 'foreign' end
elseif incarnation == ARGV[2] and intact() then
  -- The free units are dealt out afresh, so transfers start from nothing.
  redis.call('HSET', STATE, 'epoch', ARGV[1], 'stage', ARGV[3], 'available', '0')
  for _, field in ipairs(redis.call('HKEYS', STATE)) do
    if string.find(field, '^sent:') or string.find(field, '^received:') then redis.call('HDEL', STATE, field) end
  end
  return 1
elseif incarnation and incarnation ~= ARGV[2] and orders ~= '0' then
  return 'foreign'
else
  redis.call('UNLINK', unpack(KEYS))
end

redis.call('HSET', STATE, 'format', '1', 'epoch', ARGV[1], 'incarnation', ARGV[2], 'stage', ARGV[3],
  'created', int(clock()), 'gate', 'open', 'held', '0', 'sold', '0', 'returned', '0', 'orders', '0', 'events', '0')
redis.call('HSET', STATE, unpack(ARGV, 4))
redis.call('HSET', ORDERS, '', '')
redis.call('HSET', BUYERS, '', '')
redis.call('HSET', PARKED, '', '')
redis.call('ZADD', HOLDS, '+inf', '')
-- An entry without records tells consumers that the sale exists.
redis.call('XADD', EVENTS, '*', 'n', '0', 'records', '')
return 1
