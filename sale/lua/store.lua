-- Notes how far the database has got in the log, and reads what it lacks.
--   ARGV[5], ARGV[6]  the position and the mark of the database's latest entry, or -1 and ''
--   ARGV[7]           about how many events to read
--   then              position, mark, ... of entries that callers wait for
-- Answers {'diverged'} if this log does not have the database's entry. Otherwise it
-- answers {the stored entry's mark, for each awaited entry '1' if this log has it or
-- else '0', then for each entry read: position, mark, taken, total, records}.
local position, mark, most = tonumber(ARGV[5]), ARGV[6], tonumber(ARGV[7])

local function acknowledge(s)
  local entry = position < s.position and logEntry(position)
  evenIfFull()
  s.stored, s.unstoredSince = position, s.now
  redis.call('HSET', STATE, 'stored', int(position), 'stored_mark', mark, 'unstored_since', int(s.now),
    'stored_events', entry and entry.events or int(s.events))
  trim(s)
end

local function readUnstored(s, storedMark)
  local tail = { int(s.stored), storedMark }
  local from, size, page = s.stored + 1, 0, 16
  while size < most and from <= s.position do
    local entries = redis.call('XRANGE', EVENTS, int(from) .. '-0', '+', 'COUNT', page)
    for _, entry in ipairs(entries) do
      local fields = mapOf(entry[2])
      local forOthers = fields['for'] ~= '' and fields['for'] ~= DATABASE_GROUP
      addToTail(tail, string.match(entry[1], '^%d+'), fields.mark or '', fields.taken or '0', fields.total or '0',
        not forOthers and fields.records or '')
      size = size + math.max(1, tonumber(fields.n) or 0)
    end
    from = from + page
  end
  return tail
end

return run('read', function(s)
  if position > s.stored then
    if markAt(position, s.position) ~= mark then return 'diverged' end
    acknowledge(s)
  end
  local storedMark, present = redis.call('HGET', STATE, 'stored_mark'), ''
  if position == s.stored and mark ~= storedMark then return 'diverged' end
  for i = 8, #ARGV, 2 do
    local awaited = tonumber(ARGV[i])
    local found = awaited == s.stored and storedMark or markAt(awaited, s.position)
    present = present .. (found == ARGV[i + 1] and '1' or '0')
  end
  return { present, readUnstored(s, storedMark) }
end)
