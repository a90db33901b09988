-- Notes how far the database has got in the log, and reads what it lacks.
--
-- ARGV: the position and the mark of the database's latest entry, or -1 and ''; about how
--   many events to read; then position, mark, ... of the entries that callers wait for.
-- Answer: 'diverged' if this log does not have the database's entry. Otherwise {for each
--   awaited entry, '1' if this log has it or else '0'; the stored entry's mark; then for
--   each entry read, its position, mark, what it adds to taken and to the total, and its records}.
--
-- From segment.lua: STATE, EVENTS, FIRST_ARG, int, push, mapOf, evenIfFull
-- From log.lua: DATABASE_GROUP, logEntry, markAt, run
-- From trim.lua: trim
local position, mark, most = tonumber(ARGV[FIRST_ARG]), ARGV[FIRST_ARG + 1], tonumber(ARGV[FIRST_ARG + 2])
local FIRST_AWAITED = FIRST_ARG + 3

local function noteStored(segment)
  local entry = position < segment.position and logEntry(position)
  evenIfFull()
  segment.stored, segment.unstoredSince = position, segment.now
  redis.call('HSET', STATE, 'stored', int(position), 'stored_mark', mark, 'unstored_since', int(segment.now),
    'stored_events', entry and entry.events or int(segment.events))
  trim(segment)
end

local function readUnstored(segment, answer)
  local from, size, page = segment.stored + 1, 0, 16
  while size < most and from <= segment.position do
    local entries = redis.call('XRANGE', EVENTS, int(from) .. '-0', '+', 'COUNT', page)
    for _, entry in ipairs(entries) do
      local fields = mapOf(entry[2])
      local forOthers = fields['for'] ~= '' and fields['for'] ~= DATABASE_GROUP
      push(answer, string.match(entry[1], '^%d+'), fields.mark or '')
      push(answer, fields.taken or '0', fields.total or '0')
      push(answer, not forOthers and fields.records or '')
      size = size + math.max(1, tonumber(fields.n) or 0)
    end
    from = from + page
  end
end

local function store(segment)
  if position > segment.stored then
    if markAt(position, segment.position) ~= mark then return 'diverged' end
    noteStored(segment)
  end
  local storedMark, present = redis.call('HGET', STATE, 'stored_mark'), ''
  if position == segment.stored and mark ~= storedMark then return 'diverged' end
  for i = FIRST_AWAITED, #ARGV, 2 do
    local awaited = tonumber(ARGV[i])
    local found = awaited == segment.stored and storedMark or markAt(awaited, segment.position)
    present = present .. (found == ARGV[i + 1] and '1' or '0')
  end
  local answer = { present, storedMark }
  readUnstored(segment, answer)
  return answer
end

return run('read', store)
