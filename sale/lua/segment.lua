-- What every script knows about a segment. All of them take
--   KEYS     state, orders, buyers, holds, events, parked
--   ARGV[1]  the epoch that the caller expects
-- and answer with a bare word if the segment is not the one expected.
-- Each key keeps a placeholder, so a missing key was lost, never merely emptied.
local STATE, ORDERS, BUYERS, HOLDS, EVENTS, PARKED = unpack(KEYS)

-- int prints a whole number. Lua's own conversion keeps only 14 digits.
-- Adding 0 turns -0, which Redis refuses, into 0.
local function int(n) return string.format('%.0f', n + 0) end

local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- evenIfFull lets the rest of a script write although the server is over maxmemory,
-- which Redis checks only until a script's first write. It is for the bounded work
-- that leads to free memory, never for a purchase.
local function evenIfFull() redis.pcall('HDEL', STATE, '') end

local function intact() return redis.call('EXISTS', unpack(KEYS)) == #KEYS end

-- load reads the segment. Changes gather in it until commit, because a script
-- that fails midway keeps what it has written.
local function load(epoch)
  local f = redis.call('HMGET', STATE, 'epoch', 'gate', 'per_buyer', 'opens', 'closes', 'hold',
    'available', 'held', 'sold', 'returned', 'orders', 'events', 'round', 'refused_on')
  if f[1] ~= epoch then return nil, 'stale' end
  if not intact() then return nil, 'damaged' end
  return {
    now = clock(), gate = f[2], limit = tonumber(f[3]), opens = tonumber(f[4]), closes = tonumber(f[5]),
    hold = tonumber(f[6]), available = tonumber(f[7]), held = tonumber(f[8]), sold = tonumber(f[9]),
    returned = tonumber(f[10]), orders = tonumber(f[11]), events = tonumber(f[12]),
    round = tonumber(f[13] or 0), refusedOn = f[14] or '', -- see buy.lua
    records = {}, -- field, record, ...: stored in ORDERS and published as events
    deadlines = {}, -- time, tokens, ...: holds that start or are extended
    refunds = {}, -- units that go back to each buyer's limit
  }
end

local function push(list, a, b)
  local n = #list
  list[n + 1], list[n + 2] = a, b
end

local function save(s)
  if #s.records > 0 then redis.call('HSET', ORDERS, unpack(s.records)) end
  redis.call('HSET', STATE, 'available', int(s.available), 'held', int(s.held), 'sold', int(s.sold),
    'returned', int(s.returned), 'orders', int(s.orders), 'events', int(s.events))
  if #s.deadlines > 0 then redis.call('ZADD', HOLDS, unpack(s.deadlines)) end
  for buyer, units in pairs(s.refunds) do redis.call('HINCRBY', BUYERS, buyer, int(-units)) end
  s.records, s.deadlines, s.refunds = {}, {}, {}
end

-- commit saves the changes and publishes them as one stream entry.
local function commit(s)
  local records = s.records
  if #records == 0 then return end
  s.events = s.events + #records / 2
  save(s)
  redis.call('XADD', EVENTS, '*', 'n', int(#records / 2), 'records', table.concat(records, '\0'))
end

-- parse reads "state,created,updated,expires,quantity,call,buyer<TAB>meta", in
-- which updated and expires count from created. Any other record gives nil.
local function parse(record)
  local state, created, expires, rest = string.match(record, '^(%a),(%d+),%d+,(%d+),()')
  if not state then return nil end
  rest = string.sub(record, rest)
  local quantity, buyer = string.match(rest, '^(%d+),[^,]*,([^\t]*)\t')
  created = tonumber(created)
  return {
    state = state, created = created, expires = created + expires,
    quantity = tonumber(quantity), buyer = buyer, rest = rest,
  }
end

-- rewrite queues the order's record as it now is, and returns it.
local function rewrite(s, token, order)
  local record = order.state .. ',' .. int(order.created) .. ',' .. int(math.max(0, s.now - order.created))
    .. ',' .. int(order.expires - order.created) .. ',' .. order.rest
  push(s.records, token, record)
  return record
end

-- advance moves a held (h) or sold (s) order, and its units, to a later state.
local function advance(s, token, order, state)
  local units = order.quantity
  if order.state == 'h' then s.held = s.held - units else s.sold = s.sold - units end
  if state == 's' then
    s.sold = s.sold + units
  else
    s.available, s.returned = s.available + units, s.returned + units
    if s.limit > 0 then s.refunds[order.buyer] = (s.refunds[order.buyer] or 0) + units end
  end
  order.state = state
  return rewrite(s, token, order)
end

-- A member of HOLDS is the tokens, end to end, of holds that were to end together.
-- It stays until that time, although some may have been settled or extended.
local TOKEN_LENGTH = 22

-- due returns members whose time has come, each of their tokens once, and
-- whether it stopped short of others.
local function due(now)
  local most, page = 256, 16
  local members, tokens, seen, looked = {}, {}, {}, 0
  repeat
    local found = redis.call('ZRANGEBYSCORE', HOLDS, '-inf', int(now), 'LIMIT', #members, page)
    for _, member in ipairs(found) do
      if looked >= most then return members, tokens, true end
      push(members, member)
      for at = 1, #member, TOKEN_LENGTH do
        local token = string.sub(member, at, at + TOKEN_LENGTH - 1)
        if not seen[token] then push(tokens, token) end
        seen[token], looked = true, looked + 1
      end
    end
  until #found < page
  return members, tokens, false
end

-- expire ends due holds, a bounded number at a time. It reports whether more
-- may be due, in which case the counters do not yet justify a refusal.
local function expire(s)
  if s.hold == 0 then return false end
  local members, tokens, more = due(s.now)
  if #tokens == 0 then return false end
  for i, record in ipairs(redis.call('HMGET', ORDERS, unpack(tokens))) do
    local order = record and string.sub(record, 1, 1) == 'h' and parse(record)
    if order and order.expires <= s.now then advance(s, tokens[i], order, 'e') end
  end
  if #s.records > 0 then commit(s) else save(s) end -- before ZREM, which would act as evenIfFull
  redis.call('ZREM', HOLDS, unpack(members))
  return more and s.held > 0
end
