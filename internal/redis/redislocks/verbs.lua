-- What each operation does to the name that is open. Needs layout.lua and name.lua.
--
-- name is from name.lua, and batch from contended.lua. A verb gets the claim's id and
-- record, and its run's two numbers. It returns a status and two more values, as
-- op.go reads them, or nothing for plain success.
local function newVerbs(name, batch)
  local MIN_GAP, MAX_GAP = 2, 250
  local now, backup = batch.now, batch.backup
  local arrival = batch.micros
  -- Each reader that is woken wakes more, so a long line need not stall the server.
  local spareWakes = 128
  local verbs, lapses = {}, {}

  -- Returns when a waiter's place lapses.
  local function lapseOf(record, channel)
    local lapse = (call('ZSCORE', name.line, 'p' .. record) or PLACE) - PLACE
    return lapse > now and lapse or (call('ZSCORE', name.line, 'c' .. channel) or PLACE) - PLACE
  end

  -- Grants the name to those whose turn has come. asker, if given, is the record
  -- of a claim that is behind them or among them. Returns its fence and spare
  -- fences, if it was granted, and the number and smallest limit of the holders.
  local function admit(hasLine, asker, holdMs)
    local count, smallest = name.holders()
    local fence, spare, woken
    while count < smallest and batch.mayGrant do
      local head = hasLine and call('ZRANGEBYSCORE', name.line, ARRIVAL, '+inf', 'LIMIT', '0', '1')[1]
      local record = head and sub(head, 2) or asker
      if not record then
        break
      end
      local limit, ttl, channel = termsOf(record)
      local lapse = record ~= asker and lapseOf(record, channel)
      if not lapse or lapse > now then
        if count >= limit + 0 or lapse and (channel == '' or woken and spareWakes == 0) then
          break
        end
        local id, first, spares, fences = sub(record, 1, ID_LENGTH), batch.takeFences(name.lock)
        if lapse then
          -- The waiter may be dead, so until it confirms, its grant lapses with its place.
          name.add(record .. fences, format('%d', math.min(ttl, lapse - now)))
          batch.tell(channel, id .. '|' .. digits(lapse) .. fences .. ' ')
          spareWakes, woken = woken and spareWakes - 1 or spareWakes, true
        else
          name.add(record .. fences, holdMs)
          if backup then
            backup.save(name.lock, id, record .. fences, now + holdMs)
          end
          fence, spare, asker = first, count == 0 and spares or 0, nil
        end
        count, smallest = count + 1, math.min(smallest, limit)
      end
      if head then
        call('ZREM', name.line, head, 'p' .. record)
      end
    end
    return fence, spare, count, smallest
  end

  -- Adds a member that lasts for ms to the band of the tombstones.
  function verbs.mark(member, ms)
    call('ZREMRANGEBYSCORE', name.line, TOMB, TOMB + now)
    call('ZADD', name.line, TOMB + now + ms, member)
    name.keepLine(ms)
  end

  -- placeMs is how long to keep a place in the line, or '0' for none. A refusal
  -- returns the ms until there may be room, and 1 if a place was taken as asked.
  function verbs.acquire(id, record, holdMs, placeMs)
    if not batch.mayGrant then
      return PAUSED, batch.pauseMs
    end
    if name.renew(id, record, holdMs) then
      local fence, spare = match(name.value, '|(%d+)|(%d+)$')
      fence = fence or name.fenceOf(record)
      if not name.isExclusive() then
        admit(true)
      end
      return GRANTED, tonumber(fence), tonumber(spare)
    end
    local lineMs = call('PTTL', name.line)
    local hasLine = lineMs ~= -2
    if name.isEnding(id) or hasLine and (call('ZSCORE', name.line, 't' .. id) or name.sharesAs('e', record)) then
      return BUSY, 0, 0
    end

    local gap, exclusive = hasLine and not name.value and call('ZSCORE', name.line, 'g'), name.isExclusive()
    local msLeft = gap and placeMs ~= '0' and gap - TOMB - now or 0
    if exclusive then
      msLeft = name.msUntilRoom()
    elseif msLeft <= 0 then
      local heldBefore = name.value
      local fence, spare, count, smallest = admit(hasLine, record, holdMs)
      if fence then
        if gap then
          call('ZREM', name.line, 'g')
        end
        return GRANTED, fence, spare
      end
      msLeft = name.msUntilRoom(termsOf(record) + 0, count, smallest)
      if count ~= 1 or smallest ~= 1 or name.value ~= heldBefore or heldBefore == SHARED then
        lineMs = nil -- the key, and so its expiry, may have gone with its last member
      end
    end
    if placeMs ~= '0' then
      local lapse = lapses[placeMs] or digits(PLACE + now + placeMs)
      lapses[placeMs] = lapse
      arrival = arrival + 1
      if call('ZADD', name.line, 'NX', lapse, 'p' .. record, digits(arrival), 'w' .. record) < 2 then
        call('ZADD', name.line, lapse, 'p' .. record)
      end
      name.keepLine(placeMs + 0, lineMs)
    end
    return not exclusive and name.isForeign() and FOREIGN or BUSY, msLeft, 1
  end

  -- Puts a claim in the place of the only holder, whose id is from.
  function verbs.transfer(id, record, holdMs, from)
    if not batch.mayGrant or name.isOnlyHolder(id) then
      return verbs.acquire(id, record, holdMs, '0')
    elseif not (name.isOnlyHolder(from) or name.isEnding(from)) or call('ZSCORE', name.line, 't' .. id) then
      return GONE
    end
    local fence, spare, fences = batch.takeFences(name.lock)
    name.vacate()
    name.add(record .. fences, holdMs)
    if backup then
      backup.forget(name.lock, from)
      backup.save(name.lock, id, record .. fences, now + holdMs)
    end
    return GRANTED, fence, spare
  end

  -- Makes all of a client's places last for placeMs. With '0', each is on its own again.
  function verbs.refresh(_, record, placeMs)
    local _, _, channel = termsOf(record)
    if placeMs == '0' then
      call('ZREM', name.line, 'c' .. channel)
      return
    end
    call('ZADD', name.line, digits(PLACE + now + placeMs), 'c' .. channel)
    name.keepLine(placeMs + 0)
  end

  -- keepMs is how long the name stays taken, and tombstoneMs how long to refuse the id.
  function verbs.release(id, record, keepMs, tombstoneMs)
    local status
    if tombstoneMs ~= '0' then
      verbs.mark('t' .. id, tonumber(tombstoneMs))
    end
    local alone = name.isOnlyHolder(id) or name.isEnding(id)
    local holds = alone or name.sharesAs('h', record) or name.sharesAs('e', record)
    if holds and keepMs ~= '0' then
      name.runOut(id, record, keepMs)
      return
    end
    if backup then
      backup.forget(name.lock, id)
    end
    if alone then
      name.vacate()
    else
      status = not holds and call('ZREM', name.line, 'w' .. record, 'p' .. record) == 0 and GONE or nil
      name.drop(record)
    end
    admit(true)
    return status
  end

  -- A release that leaves a gap for clients that poll. The gap is as long as the
  -- hold was, so they find the name free about every other time.
  function verbs.yield(id, record, keepMs, tombstoneMs)
    if name.isOnlyHolder(id) then
      local held = now - math.floor(match(name.value, '|(%d+)|%d+$') / 1000)
      verbs.mark('g', math.max(MIN_GAP, math.min(held, MAX_GAP)))
    end
    return verbs.release(id, record, keepMs, tombstoneMs)
  end

  -- atOnce is '1' to free the name, and otherwise its holders run out.
  verbs['break'] = function(_, _, atOnce)
    if not name.value then
      return GONE
    elseif name.isForeign() and (atOnce ~= '1' or not name.isString()) then
      return FOREIGN
    elseif atOnce == '1' then
      call('ZREMRANGEBYSCORE', name.line, '-inf', PLACE)
      if backup then
        backup.forget(name.lock, '')
      end
      name.vacate()
      admit(true)
    elseif name.value == SHARED then
      local found = call('ZRANGEBYSCORE', name.line, HOLD, PLACE, 'WITHSCORES')
      for i = 1, #found, 2 do
        name.runOut(sub(found[i], 2, ID_LENGTH + 1), sub(found[i], 2), found[i + 1] - HOLD - now)
      end
    else
      name.runOut(match(name.value, '%x+'), nil, math.max(call('PTTL', name.lock), 1))
    end
  end

  return verbs
end
