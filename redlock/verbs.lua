-- The verbs of a Redlock node, given the usual ones of the Redis lock. protocol.go
-- makes their arguments and reads their results.
--
-- Nodes would order a line differently and split every vote, so waiters take no
-- place. They only leave marks in the line key:
--   n CHANNEL   TOMB + until when that client waits with an exclusive claim
--   r CHANNEL   likewise, with a shared one
--   x           TOMB + until when an exclusive claim waits, and new readers are refused
--include layout.lua
local function newRedlockVerbs(usual, name, batch)
  local FENCE_BLOCK = 32
  -- The status of a release that someone was waiting for.
  local WANTED = 100
  local now, verbs = batch.now, {}

  local function msLeft(member)
    return (call('ZSCORE', name.line, member) or TOMB) - TOMB - now
  end

  local function isExclusive(record)
    return name.termsOf(record) == '1'
  end

  local function markOf(record)
    local limit, _, channel = name.termsOf(record)
    return channel ~= '' and (limit == '1' and 'n' or 'r') .. channel
  end

  -- Wakes the client that has gone longest without asking, which is mostly the same
  -- on every node, so that its vote is not split. With one reader all are woken.
  local function announce(everyone)
    local writerFirst, chosen = not everyone and msLeft('x') > 0, nil
    for _, member in ipairs(call('ZRANGEBYSCORE', name.line, TOMB + now, ARRIVAL)) do
      local kind = sub(member, 1, 1)
      if kind == 'n' and (everyone or not chosen) or kind == 'r' and not writerFirst and (everyone or chosen ~= 'n') then
        batch.tell(sub(member, 2), '\255' .. name.lock)
        call('ZREM', name.line, member)
        chosen = kind
      end
    end
    return chosen and WANTED
  end

  -- markMs is how long to keep the marks, or '0' for none. A refusal's second value
  -- tells holders apart.
  function verbs.acquire(id, record, holdMs, markMs)
    local exclusive, waits = isExclusive(record), markMs ~= '0'
    local gap, writer = waits and not name.value and msLeft('g') or 0, exclusive and 0 or msLeft('x')
    local status, first, second = BUSY, math.max(gap, writer), nil
    if first <= 0 then
      status, first, second = usual.acquire(id, record, holdMs, '0')
    end
    local own = waits and markOf(record)
    if status == GRANTED or status == PAUSED then
      if own then
        call('ZREM', name.line, own)
      end
      return status, first, second
    end
    if own then
      usual.mark(own, tonumber(markMs))
    end
    if waits and exclusive then
      usual.mark('x', tonumber(markMs))
    end
    return status, first, tonumber(sub(redis.sha1hex(sub(name.value or '', 1, ID_LENGTH)), 1, 7), 16)
  end

  function verbs.renew(id, record, holdMs)
    return not name.renew(id, record, holdMs) and GONE or nil
  end

  -- After readers a waiting writer goes first. After a writer everyone has a chance.
  local function announcing(release)
    return function(id, record, keepMs, tombstoneMs)
      local status = release(id, record, keepMs, tombstoneMs)
      if status or name.value and keepMs == '0' then
        return status
      elseif isExclusive(record) then
        call('ZREM', name.line, 'x')
      end
      return announce()
    end
  end
  verbs.release, verbs.yield = announcing(usual.release), announcing(usual.yield)

  -- A release that announces nothing.
  verbs.rollBack = usual.release

  -- Removes the marks. Those who still wait are woken to set theirs again.
  function verbs.leave()
    call('ZREM', name.line, 'x')
    announce(true)
  end

  verbs['break'] = function(id, record, atOnce)
    local status = usual['break'](id, record, atOnce)
    if not status then
      announce()
    end
    return status
  end

  -- Records the fence that the nodes agreed on, and its spare fences.
  function verbs.fence(id, record, fence, spare)
    if name.isOnlyHolder(id) then
      call('SET', name.lock, record .. '|' .. fence .. '|' .. spare, 'KEEPTTL')
    elseif name.sharesAs('h', record) then
      call('ZADD', name.line, '-' .. fence, 'f' .. record)
    else
      return GONE
    end
    batch.reserveFences(fence + spare)
  end

  -- Takes in a grant that a majority holds already. Its holder may have spent a whole
  -- block of fences, and one day only these copies may say so. The block is in the
  -- past by now, so reserving all of it does not lead the clock.
  function verbs.copy(id, record, holdMs, fence)
    local status = usual.acquire(id, record, holdMs, '0')
    if status ~= GRANTED then
      return status
    end
    return verbs.fence(id, record, fence, FENCE_BLOCK - 1)
  end

  return verbs
end
