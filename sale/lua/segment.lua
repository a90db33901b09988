-- A segment's keys and counters, and small helpers. Every script but catalog.lua takes
--
-- KEYS: state, orders, buyers, holds, events, parked, marks. Each key keeps a
--   placeholder, so a missing key was lost, never merely emptied.
-- ARGV: the epoch that the caller expects, which is new each time that the sale is
--   loaded; a random mark for the log entries that this call writes; the channel on which
--   workers wait; the message that wakes them; and from FIRST_ARG on, the script's own.
--
-- From lifecycle.lua: allows
local STATE, ORDERS, BUYERS, HOLDS, EVENTS, PARKED, MARKS = unpack(KEYS)
local EPOCH, MARK, CHANNEL, NOTICE = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local FIRST_ARG = 5

-- int prints a whole number. Lua's own conversion keeps only 14 digits.
-- Adding 0 turns -0, which Redis refuses, into 0.
local function int(n) return string.format('%.0f', n + 0) end

local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- push appends one value or two.
local function push(list, first, second)
  local n = #list
  list[n + 1], list[n + 2] = first, second
end

local function mapOf(list)
  local map = {}
  for i = 1, #list, 2 do map[list[i]] = list[i + 1] end
  return map
end

-- evenIfFull lets the rest of a script write although the server is over maxmemory,
-- which Redis checks only until a script's first write. It is for the bounded work
-- that leads to free memory, never for a purchase.
local function evenIfFull() redis.pcall('HDEL', STATE, '') end

-- readSegment returns the segment if its stage allows that kind of work, or else nil and a
-- word for what is wrong. A script that fails midway keeps what it has written, so changes
-- gather in the table and are written together.
local function readSegment(wantedEpoch, work)
  local epoch, stage, perBuyer, opens, closes, hold, revision,
    available, held, sold, writtenOff, returned, orders, events,
    position, mark, stored, unstoredSince, server, round, refusedOn, lastChange = unpack(redis.call('HMGET', STATE,
    'epoch', 'stage', 'per_buyer', 'opens', 'closes', 'hold', 'revision',
    'available', 'held', 'sold', 'written_off', 'returned', 'orders', 'events',
    'position', 'mark', 'stored', 'unstored_since', 'server', 'round', 'refused_on', 'last_change'))
  if epoch ~= wantedEpoch then return nil, 'stale' end
  if not allows(stage, work) then return nil, stage == 'sealed' and 'sealed' or 'stale' end
  if redis.call('EXISTS', unpack(KEYS)) < #KEYS then return nil, 'damaged' end
  held, sold = tonumber(held), tonumber(sold)
  return {
    now = clock(), stage = stage, limit = tonumber(perBuyer), opens = tonumber(opens), closes = tonumber(closes),
    hold = tonumber(hold), revision = tonumber(revision),
    available = tonumber(available), held = held, sold = sold, writtenOff = tonumber(writtenOff),
    returned = tonumber(returned), orders = tonumber(orders), events = tonumber(events),
    position = tonumber(position), mark = mark, -- the latest log entry
    lastChange = tonumber(lastChange), -- the latest that does more than repeat events to a consumer group
    stored = stored and tonumber(stored), -- the latest that the database has; false if there is no database
    unstoredSince = tonumber(unstoredSince), server = server,
    round = tonumber(round), refusedOn = refusedOn, -- see buy.lua

    loggedTaken = held + sold, addedToTotal = 0,
    records = {}, -- field, record, ...: to be stored in ORDERS and logged
    deadlines = {}, -- time, tokens, ...: holds that start or are extended
    buyerFields = {}, -- field, value, ...: to be stored in BUYERS
    buyers = {}, items = {}, amounts = {}, -- what counts.lua has parsed
  }
end
