-- Reads and changes the records of orders. Nothing is written until save.
--
-- From segment.lua: STATE, ORDERS, BUYERS, HOLDS, int, push
-- From log.lua: appendToLog
-- From counts.lua: amountOf, shift, buyerOf, charge

-- save writes the changes that have gathered, and logs them as one entry.
local function save(segment)
  local records = segment.records
  if #records == 0 then return end
  for name, buyer in pairs(segment.buyers) do
    if buyer.changed then
      local field = buyer.latest .. int(buyer.units)
      for item, units in pairs(buyer.byItem) do
        if units ~= 0 then field = field .. '/' .. item .. ':' .. int(units) end
      end
      push(segment.buyerFields, name, field)
    end
  end
  redis.call('HSET', ORDERS, unpack(records))
  if #segment.buyerFields > 0 then redis.call('HSET', BUYERS, unpack(segment.buyerFields)) end
  if #segment.deadlines > 0 then redis.call('ZADD', HOLDS, unpack(segment.deadlines)) end
  for index, item in pairs(segment.items) do
    redis.call('HSET', STATE, 'item:' .. index,
      int(item.available) .. ',' .. int(item.held) .. ',' .. int(item.sold) .. ',' .. int(item.writtenOff))
  end
  segment.events = segment.events + #records / 2
  appendToLog(segment, #records / 2, table.concat(records, '\0'))
  segment.records, segment.deadlines, segment.buyerFields, segment.buyers = {}, {}, {}, {}
end

-- parse reads "state,created,updated,expires,amount,details,buyer<TAB>meta", in which
-- updated and expires count from created. Any other record gives nil.
local function parse(record)
  local state, created, updated, expires, amount, details, at =
    string.match(record, '^(%a),(%d+),(%d+),(%d+),([^,]+),([^,]*),()')
  if not state then return nil end
  local rest = string.sub(record, at)
  created = tonumber(created)
  return {
    state = state, created = created, updated = created + updated, expires = created + expires,
    amount = amount, details = details, buyer = string.match(rest, '^[^\t]*'), rest = rest,
  }
end

local function recordOf(order)
  return order.state .. ',' .. int(order.created) .. ',' .. int(order.updated - order.created) .. ','
    .. int(order.expires - order.created) .. ',' .. order.amount .. ',' .. order.details .. ',' .. order.rest
end

-- rewrite queues the order's record as it now is, and returns it.
local function rewrite(segment, token, order)
  order.updated = math.max(order.updated, segment.now)
  local record = recordOf(order)
  push(segment.records, token, record)
  return record
end

-- giveBack takes an amount from a held (h) or sold (s) order and from its buyer's count.
local function giveBack(segment, order, amount, to)
  shift(segment, amount, order.state == 'h' and 'held' or 'sold', to)
  charge(buyerOf(segment, order.buyer), amount, -1)
  segment.returned = segment.returned + amount.units
end

-- release ends an order in that state, and puts all its units back on sale.
local function release(segment, token, order, state)
  giveBack(segment, order, amountOf(segment, order.amount), 'available')
  order.state = state
  return rewrite(segment, token, order)
end
