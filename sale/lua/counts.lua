-- Counts units: the segment's, each item's and each buyer's.
--
-- From segment.lua: STATE, BUYERS, push

-- A token names an order within its segment.
local TOKEN_LENGTH = 22

-- An amount is written "3", or "3/0:1/4:2" for one unit of item 0 and two of item 4.
-- amountOf returns {units, text, {item, units}, ...}.
local function amountOf(segment, text)
  local amount = segment.amounts[text]
  if amount then return amount end
  amount = { text = text, units = tonumber(string.match(text, '^%d+')) }
  for item, units in string.gmatch(text, '/(%d+):(%d+)') do push(amount, { item = item, units = tonumber(units) }) end
  segment.amounts[text] = amount
  return amount
end

-- itemOf returns an item's counters, which have the same names as the segment's.
local function itemOf(segment, index)
  local item = segment.items[index]
  if item then return item end
  local counters, limits = unpack(redis.call('HMGET', STATE, 'item:' .. index, 'item_limits'))
  local available, held, sold, writtenOff = string.match(counters, '^(.-),(.-),(.-),(.*)$')
  item = {
    available = tonumber(available), held = tonumber(held), sold = tonumber(sold), writtenOff = tonumber(writtenOff),
    limit = tonumber(string.match(limits, '/' .. index .. ':(%d+)') or 0),
  }
  segment.items[index] = item
  return item
end

-- shift moves an amount from one counter to another, such as from 'held' to 'sold'.
local function shift(segment, amount, from, to)
  segment[from], segment[to] = segment[from] - amount.units, segment[to] + amount.units
  for i = 1, #amount do
    local item, units = itemOf(segment, amount[i].item), amount[i].units
    item[from], item[to] = item[from] - units, item[to] + units
  end
end

-- A buyer's field in BUYERS is the token of the latest order, then the amount that the
-- buyer has held or sold, which is left out if it is "1". The field "\1" .. TOKEN has
-- the token of the order before, so that a buyer's orders are a list.
local PREVIOUS = '\1'

-- buyerOf returns {latest, units, byItem}. field is the buyer's, if the caller has read it.
local function buyerOf(segment, name, field)
  local buyer = segment.buyers[name]
  if buyer then return buyer end
  if field == nil then field = redis.call('HGET', BUYERS, name) end
  buyer = { units = 0, byItem = {} }
  if field then
    local amount = amountOf(segment, #field > TOKEN_LENGTH and string.sub(field, TOKEN_LENGTH + 1) or '1')
    buyer.latest, buyer.units = string.sub(field, 1, TOKEN_LENGTH), amount.units
    for _, line in ipairs(amount) do buyer.byItem[line.item] = line.units end
  end
  segment.buyers[name] = buyer
  return buyer
end

-- charge counts an amount against a buyer's limits, or with a sign of -1 gives it back.
local function charge(buyer, amount, sign)
  buyer.units, buyer.changed = buyer.units + sign * amount.units, true
  for _, line in ipairs(amount) do buyer.byItem[line.item] = (buyer.byItem[line.item] or 0) + sign * line.units end
end

local SOLD_OUT, NOT_ENOUGH, LIMIT = 1, 2, 3

-- whyRefused returns why a buyer cannot have an amount, and the item to blame if there is
-- one. It returns nil if all of it can be had. buyer is nil for one without orders.
local function whyRefused(segment, amount, buyer)
  if segment.limit > 0 and amount.units + (buyer and buyer.units or 0) > segment.limit then return LIMIT end
  local short
  for i = 1, #amount do
    local index, units = amount[i].item, amount[i].units
    local item = itemOf(segment, index)
    if item.limit > 0 and units + (buyer and buyer.byItem[index] or 0) > item.limit then return LIMIT, index end
    if units > item.available then short = short or index end
  end
  local counters = short and segment.items[short] or segment
  if short or amount.units > segment.available then return counters.available > 0 and NOT_ENOUGH or SOLD_OUT, short end
end
