-- Adds stock to the home segment, or takes free stock away, once for each key.
--
-- ARGV: the restock's field in ORDERS; its record, which is the units, negative to take them
--   away, and '/' and the item if it has one; the largest total allowed; how many times the
--   caller saw that taking stock away had been refused.
-- Answer: the record that the key has, or 'short', 'large' or 'again' if there is none.
--
-- From segment.lua: STATE, ORDERS, FIRST_ARG, int, push
-- From log.lua: run
-- From counts.lua: itemOf
-- From orders.lua: save
-- From expiry.lua: expire
local field, record, largest, refusalsSeen = unpack(ARGV, FIRST_ARG)

local function restock(segment)
  local earlier = redis.call('HGET', ORDERS, field)
  if earlier then return earlier end
  expire(segment)
  local units, index = tonumber(string.match(record, '^[^/]+')), string.match(record, '/(%d+)')
  local item = index and itemOf(segment, index)
  local total = redis.call('HGET', STATE, 'total') + units
  if total > tonumber(largest) then return 'large' end
  -- A refusal must also stop a copy of the request that is still in the network.
  if units < 0 and (redis.call('HGET', STATE, 'refused_restocks') or '0') ~= refusalsSeen then return 'again' end
  if units < 0 and (item or segment).available + units < 0 then
    redis.call('HINCRBY', STATE, 'refused_restocks', 1)
    return 'short'
  end

  if item then item.available = item.available + units end
  segment.available, segment.addedToTotal = segment.available + units, units
  segment.returned = segment.returned + math.max(units, 0)
  push(segment.records, field, record)
  save(segment)
  redis.call('HSET', STATE, 'total', int(total))
  return record
end

return run('trade', restock)
