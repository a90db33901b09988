-- Decides a batch of n purchases.
--
-- ARGV: the mode: 'stop' if no yes can be given, 'wait' if a yes waits for the database, or
--   'trust' if it does not; a round that the segment had reached before any of them was sent;
--   their amount if all have the same, else ''; '1' if a buyer may have more than one of them;
--   then n tokens, n buyers, and n ends of records, which start with the amount.
-- Answer: {now, hold, round, opens, held, the usual outcome, exception, ...}. An outcome is a
--   code, or the record that the key has. An exception is six values: the purchase's number,
--   its outcome, the item to blame or '', that item's units free and held, and the buyer's
--   own hold or ''.
--
-- A refusal must also stop the copies of that purchase that are still in the network, yet
-- store nothing for its key. They are refused alike until the terms change, as by a restock.
-- So the first change after a refusal starts a new round, and a purchase from an earlier round
-- must be sent again, which only a live caller does. In case rounds pass faster than its
-- round trips, its key gets a permit, the record "x,R": it has not been refused since round R.
--
-- From segment.lua: STATE, ORDERS, BUYERS, FIRST_ARG, int, push, evenIfFull
-- From log.lua: run
-- From counts.lua: TOKEN_LENGTH, amountOf, shift, PREVIOUS, buyerOf, charge, SOLD_OUT, whyRefused
-- From orders.lua: save
-- From expiry.lua: expire
local ACCEPTED, EARLY, PAUSED, ENDED, HALTED = 0, 4, 5, 6, 7 -- counts.lua has 1 to 3
local STALLED, AGAIN, OUTDATED = 8, 9, 10 -- these decide nothing

-- If the database has taken nothing for this long, a purchase would take stock from
-- others although its buyer cannot be told yes.
local LONGEST_LAG = 500

local argv = ARGV -- a local is quicker to read
local mode, sentIn, commonAmount = argv[FIRST_ARG], tonumber(argv[FIRST_ARG + 1]), argv[FIRST_ARG + 2]
local repeats = argv[FIRST_ARG + 3] == '1'
-- Purchase i has argv[TOKENS + i], argv[NAMES + i] and argv[RECORD_ENDS + i].
local TOKENS = FIRST_ARG + 3
local n = (#argv - TOKENS) / 3
local NAMES, RECORD_ENDS = TOKENS + n, TOKENS + 2 * n

local function whyClosed(segment)
  if segment.stage == 'ended' or segment.closes > 0 and segment.now >= segment.closes then return ENDED end
  if segment.stage == 'halted' then return HALTED end
  if segment.stage == 'paused' then return PAUSED end
  if segment.now < segment.opens then return EARLY end
end

-- ownHold returns the token of a held order among the buyer's latest, or ''.
local function ownHold(name)
  local token = redis.call('HGET', BUYERS, name)
  for _ = 1, 8 do
    if not token then break end
    token = string.sub(token, 1, TOKEN_LENGTH)
    if string.sub(redis.call('HGET', ORDERS, token) or '', 1, 1) == 'h' then return token end
    token = redis.call('HGET', BUYERS, PREVIOUS .. token)
  end
  return ''
end

local function buy(segment)
  local moreDue, closed = expire(segment), whyClosed(segment)
  local stalled = mode == 'stop'
    or mode == 'wait' and segment.stored < segment.lastChange and segment.now - segment.unstoredSince > LONGEST_LAG

  -- Whatever can turn a refusal into an order changes the terms. Purchases do not.
  local terms = string.format('%d,%.0f,%.0f,%.0f',
    closed or 0, segment.revision, segment.returned, segment.available + segment.held + segment.sold)
  local round, refusedOn = segment.round, segment.refusedOn
  if refusedOn ~= '' and refusedOn ~= terms then round, refusedOn = round + 1, '' end
  local outdated = sentIn ~= round

  local known = redis.call('HMGET', ORDERS, unpack(argv, TOKENS + 1, TOKENS + n))
  local bought = closed and {} or redis.call('HMGET', BUYERS, unpack(argv, NAMES + 1, NAMES + n))
  local pool = segment.hold > 0 and 'held' or 'sold'
  local recordStart = string.format('%s,%.0f,0,%.0f,', segment.hold > 0 and 'h' or 's', segment.now, segment.hold)
  local usual = closed or segment.available > 0 and ACCEPTED or SOLD_OUT
  local answer = { segment.now, segment.hold, round, segment.opens, 0, usual }
  local records, buyerFields = segment.records, segment.buyerFields
  local fresh, permits = {}, {} -- by token: the record written; a permit to write, or false for one to take away
  local mayHold = {} -- place in answer, buyer, ...: those who were refused and have orders

  local function accept(token, name, recordEnd, amount, buyer)
    shift(segment, amount, 'available', pool)
    fresh[token] = recordStart .. recordEnd
    push(records, token, fresh[token])
    if not buyer then return push(buyerFields, name, token .. amount.text) end
    if buyer.latest then push(buyerFields, PREVIOUS .. token, buyer.latest) end
    buyer.latest = token
    charge(buyer, amount, 1)
  end

  -- decide returns a purchase's outcome, the item to blame, and whether its buyer has orders.
  local function decide(i)
    local token, name, recordEnd = argv[TOKENS + i], argv[NAMES + i], argv[RECORD_ENDS + i]
    local record = fresh[token] or known[i]
    local permit = record and tonumber(string.match(record, '^x,(%d+)$') or '')
    if record and not permit then return record end

    local amount = amountOf(segment, commonAmount ~= '' and commonAmount or string.match(recordEnd, '^[^,]+'))
    local buyer = not closed and (repeats or bought[i]) and buyerOf(segment, name, bought[i]) or nil
    local refusal, item = closed, nil
    if not closed then refusal, item = whyRefused(segment, amount, buyer) end
    if refusal and not closed and moreDue then return AGAIN end
    if refusal then
      refusedOn = terms
      if permit or permits[token] then permits[token] = false end
      return refusal, item, buyer and buyer.latest
    end
    if stalled then return STALLED end
    if outdated and not (permit and permit <= sentIn) then
      if not permit then permits[token] = 'x,' .. int(round) end
      return OUTDATED
    end
    accept(token, name, recordEnd, amount, buyer)
    return ACCEPTED
  end

  -- A crowd is new buyers who want one unit. For them this loop does what decide would,
  -- without a call or a conversion.
  local plain = commonAmount == '1' and not repeats
  local allWin = plain and usual == ACCEPTED and segment.available >= n and not stalled and not outdated
  local allLose = closed or plain and usual == SOLD_OUT and not moreDue
  local won = 0
  for i = 1, n do
    local newcomer = not known[i] and not bought[i]
    if newcomer and allWin then
      local token, r, b = argv[TOKENS + i], #records, #buyerFields
      records[r + 1], records[r + 2] = token, recordStart .. argv[RECORD_ENDS + i]
      buyerFields[b + 1], buyerFields[b + 2] = argv[NAMES + i], token
      won = won + 1
    elseif newcomer and allLose then
      refusedOn = terms
    else
      local outcome, item, hasOrders = decide(i)
      if outcome ~= usual or item or hasOrders then
        local counters = item and segment.items[item] or segment
        push(answer, i, outcome)
        push(answer, item or '', counters.available)
        push(answer, counters.held, '')
        if hasOrders then push(mayHold, #answer, argv[NAMES + i]) end
      end
    end
  end
  segment.available, segment[pool] = segment.available - won, segment[pool] + won

  local accepted = #records / 2
  if accepted > 0 and segment.hold > 0 then
    -- As a rule all were accepted. If not, their tokens move to the front.
    if accepted < n then
      for k = 1, accepted do argv[TOKENS + k] = records[2 * k - 1] end
    end
    push(segment.deadlines, int(segment.now + segment.hold), table.concat(argv, '', TOKENS + 1, TOKENS + accepted))
  end
  segment.orders = segment.orders + accepted
  save(segment)
  for token, permit in pairs(permits) do
    if not fresh[token] then
      if permit then redis.call('HSET', ORDERS, token, permit) else redis.call('HDEL', ORDERS, token) end
    end
  end
  if round ~= segment.round or refusedOn ~= segment.refusedOn then
    evenIfFull()
    redis.call('HSET', STATE, 'round', int(round), 'refused_on', refusedOn)
  end
  answer[5] = segment.held
  for k = 1, segment.held > 0 and #mayHold or 0, 2 do answer[mayHold[k]] = ownHold(mayHold[k + 1]) end
  return answer
end

return run('trade', buy)
