-- Reads and changes a name that has a line, several holders or a foreign one.
--
-- A claim's record is its id and terms: ID|limit|ttl|channel|pid|host|label.
-- The lock key holds one of:
--   RECORD|fence|spare   the only holder; with ~ in front, one that cannot renew
--   SHARED               several holders, which are in the line key
--   anything else        a foreign lock
-- The line key is a sorted set. A member's first byte and its band of scores say what it is:
--   f RECORD   a holder's fence, negated      l RECORD   its limit
--   h RECORD   HOLD + its expiry              e RECORD   the same, if it cannot renew
--   w RECORD   a waiter's arrival in us       p RECORD   PLACE + when its place lapses
--   t ID       TOMB + a tombstone's expiry    g          TOMB + the end of a gap
local SHARED, WRONG_TYPE = '~shared', '~wrong type'
local BAND, HOLD, PLACE, TOMB, ARRIVAL = 1e13, 1e13, 2e13, 3e13, '1e15'
local TERMS = '^~?%x+|(%d+)|(%d+)|(%x*)|%d+|'
local MIN_GAP, MAX_GAP = 2, 250
local match, format = string.match, string.format

local now = math.floor(micros / 1000)
reply[3] = now
local arrival = micros
-- Each reader that is woken wakes more, so a long line need not stall the server.
local spareWakes = 128
local messages = {}

-- A second grant of one name needs a fence above the block.
local tookBlock = {}
if granted then
  local isHard = {}
  for k = 1, left, 3 do
    isHard[hard[k]] = true
  end
  for k = firstAcquire, n do
    if not isHard[k] then
      tookBlock[KEYS[k + 1]] = true
    end
  end
end

-- The name that the current operation is about. value is false if it is free;
-- vacated means that its key must then still be deleted or overwritten. A key is
-- never touched after its deletion, which would abort during a slot migration.
local lock, line, value, vacated, wasShared, holdersChanged, hasLine, lineLeft

-- The lock keys' values from before any operation here. Each is good for one use.
local unread = {}
if left > 3 then
  local keys = {}
  for k = 1, left, 3 do
    keys[#keys + 1] = KEYS[hard[k] + 1]
  end
  for k, read in ipairs(call('MGET', unpack(keys))) do
    unread[keys[k]] = read
  end
end

local function open(position)
  lock, line, vacated, holdersChanged = KEYS[position + 1], KEYS[n + 1 + position], false, false
  value, hasLine, lineLeft = unread[lock] or pcallRedis('GET', lock), true, nil
  unread[lock] = nil
  if type(value) == 'table' then
    if not string.find(value.err, 'WRONGTYPE', 1, true) then
      error(value)
    end
    value = WRONG_TYPE
  end
  wasShared = value == SHARED
end

-- Returns the limit, ttl and channel in a record or a lock key's value, or nothing
-- if it is foreign. Most records in a batch differ only in their ids.
local termsRead = {}
local function termsOf(record)
  local start = sub(record, ID + 1, ID + 48)
  local terms = termsRead[start]
  if not terms then
    terms = { match(record, TERMS) }
    terms[1], terms[2] = tonumber(terms[1]), tonumber(terms[2])
    termsRead[start] = terms
  end
  return terms[1], terms[2], terms[3]
end

local function keepLine(ms)
  if (lineLeft or call('PTTL', line)) < ms then
    call('PEXPIRE', line, ms + 1000)
  end
  lineLeft = nil
end

local function remove(...)
  lineLeft = nil -- the key, and so its expiry, may go with the last member
  return call('ZREM', line, ...)
end

-- Returns the ms until the last time in a band of scores.
local function lastIn(band)
  return (call('ZREVRANGEBYSCORE', line, band + BAND - 1, band, 'WITHSCORES', 'LIMIT', '0', '1')[2] or band) - band - now
end

local function close()
  local longest = holdersChanged and math.max(lastIn(HOLD), 1) or 0
  if vacated then
    call('DEL', lock)
  elseif holdersChanged then
    call('SET', lock, SHARED, 'PX', longest)
  end
  -- The line must outlast its holders, but not keep the expiry of one that has left.
  if holdersChanged or wasShared and value ~= SHARED then
    call('PEXPIRE', line, math.max(longest, lastIn(PLACE), lastIn(TOMB)) + 1000)
  end
end

local function isOnlyHolder(id)
  return value and sub(value, 1, ID) == id
end

local function isEnding(id)
  return value and sub(value, 1, ID + 1) == '~' .. id
end

local function isLive(holderScore)
  return value == SHARED and holderScore and holderScore - HOLD >= now
end

local function dropHolder(record)
  return remove('h' .. record, 'e' .. record, 'l' .. record, 'f' .. record)
end

-- Returns how many hold the name, and the smallest of their limits.
local function holders()
  if not value then
    return 0, math.huge
  elseif value ~= SHARED then
    return 1, termsOf(value) or 1
  end
  for _, member in ipairs(call('ZRANGEBYSCORE', line, HOLD, HOLD + now - 1)) do
    dropHolder(sub(member, 2))
    holdersChanged = true
  end
  local count = call('ZCOUNT', line, HOLD, PLACE)
  if count > 0 then
    return count, tonumber(call('ZRANGEBYSCORE', line, '1', HOLD, 'WITHSCORES', 'LIMIT', '0', '1')[2])
  elseif not holdersChanged then
    return 1, 1 -- the line key was lost, and its holders may not know yet
  end
  value, vacated, holdersChanged = false, true, false
  return 0, math.huge
end

local function addHolder(kind, record, ms, fence)
  call('ZADD', line, HOLD + now + ms, kind .. record, match(record, TERMS), 'l' .. record, -fence, 'f' .. record)
  holdersChanged = true
end

local function grant(record, ms)
  local fence, spare, suffix = first, reply[2], blockSuffix
  if tookBlock[lock] then
    last = last + 1
    fence, spare, suffix = last, 0, '|' .. digits(last) .. '|0'
  end
  tookBlock[lock] = true
  if not value then
    call('SET', lock, record .. suffix, 'PX', ms)
    value, vacated, granted = record .. suffix, false, true
    return fence, spare, suffix
  end
  if value ~= SHARED then
    local ending, other, otherFence = match(value, '^(~?)(.*)|(%d+)|%d+$')
    call('ZREMRANGEBYSCORE', line, '-inf', PLACE) -- holders from before the lock key last ended
    lineLeft = nil
    addHolder(ending == '' and 'h' or 'e', other, call('PTTL', lock) + 1, otherFence)
    value = SHARED
  end
  addHolder('h', record, ms, fence)
  granted = true
  return fence, 0, suffix
end

-- Grants the name to those whose turn has come. asker, if given, is the record
-- of a claim that is behind them or among them; its fence and spare are returned.
local function admit(asker, hold)
  local count, smallest = holders()
  local fence, spare, woken
  while count < smallest do
    local head = hasLine and call('ZRANGEBYSCORE', line, ARRIVAL, '+inf', 'LIMIT', '0', '1')[1]
    local record = head and sub(head, 2) or asker
    if not record then
      break
    end
    local lapse = record ~= asker and (call('ZSCORE', line, 'p' .. record) or PLACE) - PLACE
    if not lapse or lapse > now then
      local limit, ttl, channel = termsOf(record)
      if count >= limit or lapse and (channel == '' or woken and spareWakes == 0) then
        break
      elseif lapse then
        -- The waiter may be dead, so until it confirms, its grant lapses with its place.
        local _, _, suffix = grant(record, format('%d', math.min(ttl, lapse - now)))
        messages[channel] = (messages[channel] or '') .. sub(record, 1, ID) .. '|' .. digits(lapse) .. suffix .. ' '
        woken, spareWakes = true, woken and spareWakes - 1 or spareWakes
      else
        fence, spare = grant(record, tonumber(hold))
        asker = nil
      end
      count, smallest = count + 1, math.min(smallest, limit)
    end
    if head then
      remove(head, 'p' .. record)
    end
  end
  return fence, spare
end

local function prolong(record, ms)
  call('ZADD', line, HOLD + now + ms, 'h' .. record)
  holdersChanged = true
end
