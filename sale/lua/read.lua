-- Expires due holds and hands a consumer its next entries.
--
-- ARGV: the group; about how many events to read; after how many idle milliseconds a
--   pending entry is handed out again.
-- Answer: {behind, wait, backlog, parked, then for each entry its id, its number of events
--   and its records}. behind is '1' if new entries may be left. wait is the milliseconds
--   until time alone makes more work, or -1.
--
-- From segment.lua: STATE, ORDERS, EVENTS, PARKED, FIRST_ARG, int, push, mapOf, evenIfFull
-- From log.lua: run
-- From expiry.lua: expire, nextDeadline
-- From group.lua: GROUP, CONSUMER, DONE, RESEND, logForGroup
local most, takeOver = tonumber(ARGV[FIRST_ARG + 1]), tonumber(ARGV[FIRST_ARG + 2])

-- join returns the group's count of acknowledged events, and its cursor in ORDERS if it has one.
local function join(segment)
  local done, cursor, trimmed = unpack(redis.call('HMGET', STATE, DONE, RESEND, 'trimmed'))
  if done then return tonumber(done), cursor end
  redis.pcall('XGROUP', 'CREATE', EVENTS, GROUP, trimmed and '$' or '0') -- if it fails, so does the read
  done = trimmed and segment.events or 0
  redis.call('HSET', STATE, DONE, int(done))
  return done, trimmed and '0'
end

-- resendPage logs the next page of ORDERS for the group.
local function resendPage(segment, cursor)
  local page, records = redis.call('HSCAN', ORDERS, cursor, 'COUNT', 256), {}
  for i = 1, #page[2], 2 do
    local field, record = page[2][i], page[2][i + 1]
    if field ~= '' and string.sub(record, 1, 1) ~= 'x' then push(records, field, record) end
  end
  logForGroup(segment, #records / 2, table.concat(records, '\0'))
  if page[1] == '0' then redis.call('HDEL', STATE, RESEND) else redis.call('HSET', STATE, RESEND, page[1]) end
end

local function read(segment)
  evenIfFull()
  local moreDue = expire(segment)
  local done, cursor = join(segment)
  if cursor then resendPage(segment, cursor) end

  local behind, deadline = cursor or moreDue, nextDeadline(segment)
  local wait = deadline > 0 and math.max(0, deadline - segment.now)
  local answer, size = { '', '', int(math.max(0, segment.events - done)), int(redis.call('HLEN', PARKED) - 1) }, 0
  local function deliver(entry)
    local fields = mapOf(entry[2])
    local n, records = tonumber(fields.n) or 0, fields.records or table.concat(entry[2], ' ')
    if (fields['for'] or '') ~= '' and fields['for'] ~= GROUP then n, records = 0, '' end
    push(answer, entry[1], int(n))
    push(answer, records)
    size = size + math.max(n, 2)
  end

  local pending = redis.call('XPENDING', EVENTS, GROUP, '-', '+', 512) or {}
  for _, entry in ipairs(pending) do
    local id, left = entry[1], math.max(0, takeOver - entry[3])
    wait = math.min(wait or left, left)
    -- Retries get half of the room at most, so that they never hold up new entries.
    if left == 0 and size < most / 2 then
      local found = redis.call('XRANGE', EVENTS, id, id)[1]
      if found then
        redis.call('XCLAIM', EVENTS, GROUP, CONSUMER, 0, id, 'JUSTID')
        deliver(found)
      else
        redis.call('XACK', EVENTS, GROUP, id)
      end
    end
  end

  repeat
    local streams = redis.call('XREADGROUP', 'GROUP', GROUP, CONSUMER, 'COUNT', 8, 'STREAMS', EVENTS, '>')
    local entries = streams and streams[1] and streams[1][2] or {}
    for _, entry in ipairs(entries) do deliver(entry) end
    if #entries == 8 and size >= most then behind = true end
  until #entries < 8 or size >= most

  if size == 0 and #pending == 0 and done ~= segment.events then
    -- Nothing is left to deliver, yet the counts differ: someone else deleted entries.
    redis.call('HSET', STATE, DONE, int(segment.events), RESEND, '0')
    behind = true
  end
  answer[1], answer[2] = behind and '1' or '0', int(wait or -1)
  return answer
end

return run('read', read)
