-- Reads one page of a key, at any stage and in any format.
--
-- ARGV: 'orders', 'buyers', 'holds' or 'parked', and the cursor; or 'marks', and a log entry's position.
-- Reply: {cursor, field, value, ...}, or {the entry's mark}.
--
-- From segment.lua: STATE, ORDERS, BUYERS, HOLDS, PARKED, EPOCH, FIRST_ARG
-- From log.lua: markAt
local name, cursor = unpack(ARGV, FIRST_ARG)
if redis.call('HGET', STATE, 'epoch') ~= EPOCH then return 'stale' end
if name == 'marks' then return { markAt(tonumber(cursor), tonumber(redis.call('HGET', STATE, 'position'))) } end

local key = ({ orders = ORDERS, buyers = BUYERS, holds = HOLDS, parked = PARKED })[name]
if redis.call('EXISTS', key) == 0 then return 'damaged' end
local page = redis.call(key == HOLDS and 'ZSCAN' or 'HSCAN', key, cursor, 'COUNT', key == HOLDS and 200 or 1000)
table.insert(page[2], 1, page[1])
return page[2]
