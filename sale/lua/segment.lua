-- A segment's keys, its counters and its log. Every script takes
--   KEYS     state, orders, buyers, holds, events, parked, marks
--   ARGV[1]  the epoch that the caller expects; each loading of the sale has a new one
--   ARGV[2]  a random mark for the log entries that this call writes
--   ARGV[3]  the channel on which workers wait
--   ARGV[4]  the message that wakes them
-- Each key keeps a placeholder, so a missing key was lost, never merely emptied.
local STATE, ORDERS, BUYERS, HOLDS, EVENTS, PARKED, MARKS = unpack(KEYS)
local EPOCH, MARK, CHANNEL, NOTICE = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- MARKS is a ring of the latest entries' marks, which outlives the entries.
local MARK_LENGTH, RING_SIZE = 8, 8192
local DATABASE_GROUP = 'sql'

-- int prints a whole number. Lua's own conversion keeps only 14 digits.
-- Adding 0 turns -0, which Redis refuses, into 0.
local function int(n) return string.format('%.0f', n + 0) end

local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function push(list, a, b)
  local n = #list
  list[n + 1], list[n + 2] = a, b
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

-- loadSegment returns the segment, or nil and a word for what is wrong. Changes gather
-- in it until commit, because a script that fails midway keeps what it has written.
local function loadSegment(epoch, work)
  local f = redis.call('HMGET', STATE, 'epoch', 'stage', 'per_buyer', 'opens', 'closes', 'hold', 'revision',
    'available', 'held', 'sold', 'written_off', 'returned', 'orders', 'events',
    'position', 'mark', 'stored', 'unstored_since', 'server', 'round', 'refused_on', 'last_change')
  if f[1] ~= epoch then return nil, 'stale' end
  if not allows(f[2], work) then return nil, f[2] == 'sealed' and 'sealed' or 'stale' end
  if redis.call('EXISTS', unpack(KEYS)) < #KEYS then return nil, 'damaged' end
  local held, sold = tonumber(f[9]), tonumber(f[10])
  return {
    now = clock(), stage = f[2], limit = tonumber(f[3]), opens = tonumber(f[4]), closes = tonumber(f[5]),
    hold = tonumber(f[6]), revision = tonumber(f[7]),
    available = tonumber(f[8]), held = held, sold = sold, writtenOff = tonumber(f[11]),
    returned = tonumber(f[12]), orders = tonumber(f[13]), events = tonumber(f[14]),
    position = tonumber(f[15]), mark = f[16], -- the latest log entry
    lastChange = tonumber(f[22]), -- the latest that does more than repeat events to a consumer group
    stored = f[17] and tonumber(f[17]), -- the latest that the database has; false if there is no database
    unstoredSince = tonumber(f[18]), server = f[19],
    round = tonumber(f[20]), refusedOn = f[21], -- see buy.lua

    loggedTaken = held + sold, addedToTotal = 0,
    records = {}, -- field, record, ...: to be stored in ORDERS and logged
    deadlines = {}, -- time, tokens, ...: holds that start or are extended
    buyerFields = {}, -- field, value, ...: to be stored in BUYERS
    buyers = {}, items = {}, amounts = {}, -- what orders.lua has parsed
  }
end

-- A tail is consecutive entries of the log, as the database is offered them: the position and
-- the mark of the entry before them, and then these five values for each.
local function addToTail(tail, position, mark, taken, total, records)
  local n = #tail
  tail[n + 1], tail[n + 2], tail[n + 3], tail[n + 4], tail[n + 5] = position, mark, taken, total, records
end

-- appendToLog adds an entry of n events, for everyone or for one group. An entry is known
-- by its position and its mark: after Redis has gone back in time, a position is
-- used again, but with another mark.
local function appendToLog(s, n, records, group)
  if s.stored and s.stored >= s.lastChange then s.unstoredSince = s.now end
  if s.stored and not group then s.logged = s.logged or { int(s.position), s.mark } end
  s.position, s.mark = s.position + 1, MARK
  if not group or group == DATABASE_GROUP then s.lastChange = s.position end
  local position, taken = int(s.position), s.held + s.sold
  redis.call('XADD', EVENTS, position .. '-0', 'n', int(n), 'records', records, 'mark', MARK,
    'taken', int(taken - s.loggedTaken), 'total', int(s.addedToTotal), 'events', int(s.events), 'for', group or '')
  redis.call('SETRANGE', MARKS, int(s.position % RING_SIZE * MARK_LENGTH), MARK)
  redis.call('HSET', STATE, 'position', position, 'mark', MARK, 'last_change', int(s.lastChange), 'unstored_since', int(s.unstoredSince),
    'available', int(s.available), 'held', int(s.held), 'sold', int(s.sold), 'written_off', int(s.writtenOff),
    'returned', int(s.returned), 'orders', int(s.orders), 'events', int(s.events))
  if s.stored and not group then addToTail(s.logged, position, MARK, int(taken - s.loggedTaken), int(s.addedToTotal), records) end
  s.loggedTaken, s.addedToTotal = taken, 0
  redis.pcall('PUBLISH', CHANNEL, NOTICE) -- a user without the right to publish has workers that poll
end

-- logEntry returns the fields of the entry at position, or nil if it has been trimmed.
local function logEntry(position)
  local id = int(position) .. '-0'
  local entry = redis.call('XRANGE', EVENTS, id, id)[1]
  return entry and mapOf(entry[2])
end

-- markAt returns the mark of the entry at position in a log that ends at last, or ''.
local function markAt(position, last)
  if position > last then return '' end
  if last - position >= RING_SIZE then return (logEntry(position) or { mark = '' }).mark end
  local at = position % RING_SIZE * MARK_LENGTH
  return redis.call('GETRANGE', MARKS, int(at), int(at + MARK_LENGTH - 1))
end

-- run calls script with the segment, if its stage allows that kind of work. It replies
-- {the last change's position, its mark, stored, server, what script returns}, so that the
-- caller can wait until the database has all that the answer rests on. Otherwise it replies with a word.
local function run(work, script)
  local s, trouble = loadSegment(EPOCH, work)
  if not s then return trouble end
  local answer = script(s)
  local position = math.max(s.lastChange, s.stored or 0)
  return { position, position == s.position and s.mark or markAt(position, s.position), s.stored or -1, s.server, answer, s.logged or '' }
end
