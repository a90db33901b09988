-- Expires due holds and hands a worker its next entries.
--   ARGV[3]  about how many events to read
--   ARGV[4]  after how many idle milliseconds a pending entry is handed out again
-- Replies {behind, id, n, records, ...}; behind is '1' if new entries may be left.
local s, trouble = load(ARGV[1])
if not s then return trouble end
evenIfFull()
local moreDue = expire(s)
local most = tonumber(ARGV[3])

local done, cursor, trimmed = unpack(redis.call('HMGET', STATE, DONE, RESEND, 'trimmed'))
local created = not done and redis.pcall('XGROUP', 'CREATE', EVENTS, GROUP, trimmed and '$' or '0')
if type(created) == 'table' and created.err and not string.find(created.err, 'BUSYGROUP') then return created end
if not done then
  done, cursor = trimmed and int(s.events) or '0', trimmed and '0'
  redis.call('HSET', STATE, DONE, done)
end

if cursor then
  local page, records = redis.call('HSCAN', ORDERS, cursor, 'COUNT', 256), {}
  for i = 1, #page[2], 2 do
    local field, record = page[2][i], page[2][i + 1]
    if field ~= '' and string.sub(record, 1, 1) ~= 'x' then push(records, field, record) end
  end
  publishToGroup(#records / 2, table.concat(records, '\0'))
  if page[1] == '0' then redis.call('HDEL', STATE, RESEND) else redis.call('HSET', STATE, RESEND, page[1]) end
end

local reply, size = { (cursor or moreDue) and '1' or '0' }, 0
local function deliver(entry)
  local fields = mapOf(entry[2])
  local n, records = tonumber(fields.n) or 0, fields.records or table.concat(entry[2], ' ')
  if fields['for'] and fields['for'] ~= GROUP then n, records = 0, '' end
  push(reply, entry[1], int(n))
  push(reply, records)
  size = size + math.max(n, 2)
end

-- Retries get half of the room at most, so that they never hold up new entries.
for _, pending in ipairs(redis.call('XPENDING', EVENTS, GROUP, 'IDLE', ARGV[4], '-', '+', 512) or {}) do
  if size >= most / 2 then break end
  local id = pending[1]
  local entry = redis.call('XRANGE', EVENTS, id, id)[1]
  if entry then
    redis.call('XCLAIM', EVENTS, GROUP, CONSUMER, 0, id, 'JUSTID')
    deliver(entry)
  else
    redis.call('XACK', EVENTS, GROUP, id)
  end
end

repeat
  local streams = redis.call('XREADGROUP', 'GROUP', GROUP, CONSUMER, 'COUNT', 8, 'STREAMS', EVENTS, '>')
  local entries = streams and streams[1] and streams[1][2] or {}
  for _, entry in ipairs(entries) do deliver(entry) end
  if #entries == 8 and size >= most then reply[1] = '1' end
until #entries < 8 or size >= most

if size == 0 and tonumber(done) ~= s.events and redis.call('XPENDING', EVENTS, GROUP)[1] == 0 then
  -- Nothing is left to deliver, yet the counts differ: someone else deleted entries.
  redis.call('HSET', STATE, DONE, int(s.events), RESEND, '0')
  reply[1] = '1'
end
return reply
