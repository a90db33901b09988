-- The verbs of a Redlock node. Nodes would order a line differently and split
-- every vote, so waiters take no place. They only leave marks in the line key:
--   n   TOMB + until when someone waits, and a release is announced
--   x   TOMB + until when an exclusive claim waits, and new readers are refused
--
--   acquire  b: ms to keep the marks, or 0 for none. A refusal's y identifies the holder
--   retract  as release, but announces nothing
--   leave    removes the marks; those who still wait are woken to set them again
--   fence    a: the fence that the nodes agreed on   b: its spare fences
--   adopt    a: ms to hold   b: the fence of a grant that a majority holds already
local WANTED = 6
local acquire, release, interrupt = verbs.acquire, verbs.release, verbs['break']

local function msLeft(member)
  return hasLine and (call('ZSCORE', line, member) or TOMB) - TOMB - now or 0
end

local function isExclusive(record)
  return match(record, TERMS) == '1'
end

local function announce(...)
  if hasLine and remove(...) > 0 then
    messages.free = (messages.free or '') .. '\255' .. lock
    return WANTED
  end
end

function verbs.acquire(id, record, hold, watch)
  local exclusive = isExclusive(record)
  local gap, writer = watch ~= '0' and not value and msLeft('g') or 0, exclusive and 0 or msLeft('x')
  local status, x, y = BUSY, math.max(gap, writer), nil
  if x <= 0 then
    status, x, y = acquire(id, record, hold, '0')
  end
  if status == GRANTED then
    return status, x, y
  end
  if watch ~= '0' then
    mark('n', tonumber(watch))
    if exclusive then
      mark('x', tonumber(watch))
    end
  end
  return status, x, tonumber(sub(redis.sha1hex(sub(value or '', 1, ID)), 1, 7), 16)
end

-- After readers a waiting writer goes first. After a writer everyone has a chance.
function verbs.release(id, record, keep, tombstone)
  local status = release(id, record, keep, tombstone)
  if status or value and keep == '0' then
    return status
  elseif isExclusive(record) then
    return announce('n', 'x')
  end
  return announce('n')
end

verbs.retract = release

function verbs.leave()
  announce('n', 'x')
end

verbs['break'] = function(id, record, atOnce)
  local status = interrupt(id, record, atOnce)
  if not status then
    announce('n')
  end
  return status
end

function verbs.fence(id, record, fence, spare)
  if isOnlyHolder(id) then
    call('SET', lock, record .. '|' .. fence .. '|' .. spare, 'KEEPTTL')
  elseif isLive(value == SHARED and call('ZSCORE', line, 'h' .. record)) then
    call('ZADD', line, '-' .. fence, 'f' .. record)
  else
    return GONE
  end
  last, granted = math.max(last, fence + spare), true
end

function verbs.adopt(id, record, hold, fence)
  local status = acquire(id, record, hold, '0')
  if status ~= GRANTED then
    return status
  end
  return verbs.fence(id, record, fence, '0')
end
