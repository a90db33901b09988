-- Reads one page of a key.
--   ARGV[2]  'orders', 'buyers', 'holds' or 'parked'
--   ARGV[3]  the cursor
-- Replies {cursor, field, value, ...}.
local s, trouble = load(ARGV[1])
if not s then return trouble end
local key = ({ orders = ORDERS, buyers = BUYERS, holds = HOLDS, parked = PARKED })[ARGV[2]]
local page = redis.call(key == HOLDS and 'ZSCAN' or 'HSCAN', key, ARGV[3], 'COUNT', key == HOLDS and 200 or 1000)
table.insert(page[2], 1, page[1])
return page[2]
