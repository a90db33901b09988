-- A segment's log, which is the stream EVENTS. An entry is known by its position and its
-- mark: after Redis has gone back in time, a position is used again, but with another mark.
--
-- From segment.lua: STATE, EVENTS, MARKS, EPOCH, MARK, CHANNEL, NOTICE, int, mapOf, readSegment

-- MARKS is a ring of the latest entries' marks, which outlives the entries.
local MARK_LENGTH, RING_SIZE = 8, 8192
local DATABASE_GROUP = 'sql'

-- appendToLog adds an entry with that many events, for everyone or for one group, and
-- writes the segment's counters.
local function appendToLog(segment, count, records, group)
  local taken = segment.held + segment.sold
  local position, moreTaken, moreTotal = int(segment.position + 1), int(taken - segment.loggedTaken), int(segment.addedToTotal)
  if segment.stored and segment.stored >= segment.lastChange then segment.unstoredSince = segment.now end
  segment.position, segment.mark, segment.loggedTaken, segment.addedToTotal = segment.position + 1, MARK, taken, 0
  if not group or group == DATABASE_GROUP then segment.lastChange = segment.position end

  redis.call('XADD', EVENTS, position .. '-0', 'n', int(count), 'records', records, 'mark', MARK,
    'taken', moreTaken, 'total', moreTotal, 'events', int(segment.events), 'for', group or '')
  redis.call('SETRANGE', MARKS, int(segment.position % RING_SIZE * MARK_LENGTH), MARK)
  redis.call('HSET', STATE, 'position', position, 'mark', MARK, 'last_change', int(segment.lastChange),
    'unstored_since', int(segment.unstoredSince), 'available', int(segment.available), 'held', int(segment.held),
    'sold', int(segment.sold), 'written_off', int(segment.writtenOff), 'returned', int(segment.returned),
    'orders', int(segment.orders), 'events', int(segment.events))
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

-- run calls script with the segment, if its stage allows that kind of work, and otherwise
-- replies with readSegment's word. What script returns is the answer. The caller must wait
-- until the database has all that the answer rests on, so the reply is {the last change's
-- position, its mark, the position that is stored or -1, the id of the server on which the
-- segment was last checked, the answer}.
local function run(work, script)
  local segment, trouble = readSegment(EPOCH, work)
  if not segment then return trouble end
  local answer = script(segment)
  local position = math.max(segment.lastChange, segment.stored or 0)
  local mark = position == segment.position and segment.mark or markAt(position, segment.position)
  return { position, mark, segment.stored or -1, segment.server, answer }
end
