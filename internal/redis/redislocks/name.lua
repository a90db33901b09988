-- Reads and changes one name at a time: its holders and its line. Needs layout.lua.

-- Returns the limit, ttl and channel in a record or a lock key's value, as text, or
-- nothing if it is foreign.
local function termsOf(record)
  return match(record, '^%x?|(%d+)|(%d+)|(%x*)|%d+|', ID_LENGTH + 1)
end

-- now is the server's time in ms. backup is from backup.lua, or false. Call open,
-- then any of the other functions, then close.
local function newName(now, backup)
  local WRONG_TYPE = '~wrong type'
  -- lock and line are the keys. One may be nil, if the script has not declared it.
  -- value is the lock key's, or false if the name is free.
  local name = { lock = nil, line = nil, value = false, termsOf = termsOf }
  local lock, line
  -- A script that touches a key after deleting it aborts during a slot migration.
  -- So a lock key that is no longer held is only vacated, and close deletes it.
  local vacated, wasShared, holdersChanged

  -- Makes the line key last for at least ms. msLeft is its PTTL, if that is known.
  function name.keepLine(ms, msLeft)
    if (msLeft or call('PTTL', line)) < ms then
      call('PEXPIRE', line, ms + 1000)
    end
  end

  -- Returns the ms until the last time in a band of scores.
  local function lastIn(band)
    return (call('ZREVRANGEBYSCORE', line, band + BAND - 1, band, 'WITHSCORES', 'LIMIT', '0', '1')[2] or band) - band - now
  end

  -- Adds the holder that a lock key's value describes to the line key.
  local function addToLine(value, ms)
    local ending, record, fence = match(value, '^(~?)(.*)|(%d+)|%d+$')
    call('ZADD', line, HOLD + now + ms, (ending == '' and 'h' or 'e') .. record, termsOf(record), 'l' .. record, '-' .. fence, 'f' .. record)
    holdersChanged = true
  end

  -- Brings back the holders whose keys were evicted.
  local function restore()
    local holders = backup.holders(lock, now)
    if #holders == 0 then
      return
    end
    -- A full server refuses nothing once a script has made a write that needs no memory.
    backup.forget(lock, '-')
    if #holders == 1 and termsOf(holders[1].value) == '1' then
      name.value = holders[1].value
      call('SET', lock, name.value, 'PX', holders[1].ms)
      return
    end
    name.value = SHARED
    for _, holder in ipairs(line and holders or {}) do
      addToLine(holder.value, holder.ms)
    end
  end

  function name.open(lockKey, lineKey)
    lock, line, vacated, holdersChanged = lockKey, lineKey, false, false
    local value = not lock and SHARED or tryCall('GET', lock)
    if value and value.err then
      if not find(value.err, 'WRONGTYPE', 1, true) then
        error(value)
      end
      value = WRONG_TYPE
    end
    name.lock, name.line, name.value, wasShared = lock, line, value, value == SHARED
    if backup and (not value or wasShared and line and call('ZCOUNT', line, HOLD, PLACE) == 0) then
      restore()
    end
  end

  function name.close()
    local longest = holdersChanged and math.max(lastIn(HOLD), 1) or 0
    if vacated then
      call('DEL', lock)
    elseif holdersChanged and lock then
      call('SET', lock, SHARED, 'PX', longest)
    end
    -- The line must outlast its holders, but not keep the expiry of one that has left.
    if holdersChanged or wasShared and name.value ~= SHARED then
      call('PEXPIRE', line, math.max(longest, lastIn(PLACE), lastIn(TOMB)) + 1000)
    end
  end

  function name.isOnlyHolder(id)
    return name.value and find(name.value, id, 1, true) == 1
  end

  -- Reports whether id is the only holder, and cannot renew.
  function name.isEnding(id)
    return name.value and find(name.value, id, 1, true) == 2
  end

  -- Reports whether one of our claims holds the name, and tolerates no other.
  function name.isExclusive()
    return name.value and find(name.value, '|1|', 1, true) == ID_LENGTH + 1
  end

  function name.isForeign()
    return name.value and name.value ~= SHARED and not termsOf(name.value)
  end

  function name.isString()
    return name.value ~= WRONG_TYPE
  end

  -- Reports whether record is one of several holders. kind is 'h' or 'e'.
  function name.sharesAs(kind, record)
    return name.value == SHARED and (call('ZSCORE', line, kind .. record) or 0) - HOLD >= now
  end

  function name.fenceOf(record)
    return -call('ZSCORE', line, 'f' .. record)
  end

  -- Keeps a holder in the backup. ending is '~' or ''.
  local function save(id, record, ending, ms)
    if backup then
      backup.save(lock, id, name.value ~= SHARED and name.value or ending .. record .. '|' .. digits(name.fenceOf(record)) .. '|0', now + ms)
    end
  end

  -- Makes a holder last for ms from now, and reports whether it was one. This is
  -- always a write, since that is what replicas acknowledge.
  function name.renew(id, record, ms)
    if name.isOnlyHolder(id) then
      call('PEXPIRE', lock, ms)
    elseif name.sharesAs('h', record) then
      call('ZADD', line, HOLD + now + ms, 'h' .. record)
      holdersChanged = true
    else
      return false
    end
    save(id, record, '', ms)
    return true
  end

  -- Lets a holder keep the name for ms more, and renew no more.
  function name.runOut(id, record, ms)
    if name.value == SHARED then
      call('ZADD', line, HOLD + now + ms, 'e' .. record)
      call('ZREM', line, 'h' .. record)
      holdersChanged = true
    else
      name.value = sub(name.value, 1, 1) == '~' and name.value or '~' .. name.value
      call('SET', lock, name.value, 'PX', ms)
    end
    save(id, record, '~', ms)
  end

  -- Adds a holder, given as the lock key's value would have it.
  function name.add(value, ms)
    if not name.value then
      name.value, vacated = value, false
      call('SET', lock, value, 'PX', ms)
      return
    end
    if name.value ~= SHARED then
      call('ZREMRANGEBYSCORE', line, '-inf', PLACE) -- holders from before the lock key last ended
      addToLine(name.value, call('PTTL', lock) + 1)
      name.value = SHARED
    end
    addToLine(value, ms)
  end

  -- Frees the name, whoever holds it.
  function name.vacate()
    name.value, vacated, holdersChanged = false, true, false
  end

  -- Takes one of several holders out of the line key.
  function name.drop(record)
    local dropped = call('ZREM', line, 'h' .. record, 'e' .. record, 'l' .. record, 'f' .. record) > 0
    holdersChanged = holdersChanged or dropped and name.value == SHARED
  end

  -- Returns how many hold the name, and the smallest of their limits.
  function name.holders()
    if not name.value then
      return 0, math.huge
    elseif name.value ~= SHARED then
      return 1, (termsOf(name.value) or 1) + 0
    end
    for _, member in ipairs(call('ZRANGEBYSCORE', line, HOLD, HOLD + now - 1)) do
      name.drop(sub(member, 2))
    end
    local count = call('ZCOUNT', line, HOLD, PLACE)
    if count > 0 then
      return count, tonumber(call('ZRANGEBYSCORE', line, '1', HOLD, 'WITHSCORES', 'LIMIT', '0', '1')[2])
    elseif not holdersChanged then
      return 1, 1 -- the line key was lost, and its holders may not know yet
    end
    name.vacate()
    return 0, math.huge
  end

  -- Returns the ms until a claim with that limit may fit, given what holders returned.
  function name.msUntilRoom(limit, count, smallest)
    if not name.value then
      return 0
    elseif name.value == SHARED then
      local mustEnd = math.max(count - math.min(limit, smallest), 0)
      local score = call('ZRANGEBYSCORE', line, HOLD, PLACE, 'WITHSCORES', 'LIMIT', mustEnd, '1')[2]
      return score and score - HOLD - now or call('PTTL', lock)
    end
    -- A holder with AtLeast may have let go by the end of that time. Its fence is
    -- the time of its grant.
    local atLeast, fence
    if find(name.value, '|k', 1, true) then
      atLeast, fence = match(name.value, '^[^~].*|k(%d+)|(%d+)|%d+$')
    end
    local kept = atLeast and math.floor(fence / 1000) + atLeast - now or 0
    return kept > 0 and kept or call('PTTL', lock)
  end

  return name
end
