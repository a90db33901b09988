-- Ends the holds that are due.
--
-- From lifecycle.lua: allows
-- From segment.lua: STATE, ORDERS, HOLDS, int, push
-- From counts.lua: TOKEN_LENGTH
-- From orders.lua: save, parse, release

-- A member of HOLDS is the tokens, end to end, of holds that were to end together. It
-- stays until that time, although some may have been settled or extended. due returns
-- members whose time has come, each of their tokens once, and whether it stopped short.
local function due(now)
  local most, page = 256, 16
  local members, tokens, seen, looked = {}, {}, {}, 0
  repeat
    local found = redis.call('ZRANGEBYSCORE', HOLDS, '-inf', int(now), 'LIMIT', #members, page)
    for _, member in ipairs(found) do
      if looked >= most then return members, tokens, true end
      push(members, member)
      for at = 1, #member, TOKEN_LENGTH do
        local token = string.sub(member, at, at + TOKEN_LENGTH - 1)
        if not seen[token] then push(tokens, token) end
        seen[token], looked = true, looked + 1
      end
    end
  until #found < page
  return members, tokens, false
end

-- expire ends due holds, a bounded number at a time. It reports whether more
-- may be due, in which case the counters do not yet justify a refusal.
local function expire(segment)
  if segment.held == 0 or not allows(segment.stage, 'trade') then return false end
  local members, tokens, more = due(segment.now)
  if #tokens == 0 then return false end
  for i, record in ipairs(redis.call('HMGET', ORDERS, unpack(tokens))) do
    local order = record and string.sub(record, 1, 1) == 'h' and parse(record)
    if order and order.expires <= segment.now then release(segment, tokens[i], order, 'e') end
  end
  -- On a full server ZREM would act as evenIfFull, so a write that can fail comes first.
  if #segment.records > 0 then save(segment) else redis.call('HSET', STATE, 'held', int(segment.held)) end
  redis.call('ZREM', HOLDS, unpack(members))
  return more and segment.held > 0
end

-- nextDeadline returns the time at which expire may next have work, or 0 for never.
local function nextDeadline(segment)
  if segment.held == 0 then return 0 end
  return tonumber(redis.call('ZRANGEBYSCORE', HOLDS, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2] or 0)
end
