-- Decides n purchases.
--   ARGV[2]  '1' if the server may evict keys, so that nothing new is to be sold
--   ARGV[3]  a round that the segment had reached before any of them was sent
--   ARGV[4]  '1' if each is for one unit
--   ARGV[5]  '1' if a buyer may have more than one of them
--   then     n tokens, n buyers and n record tails
-- Replies {now, hold, round, the usual outcome, i, outcome, ...}, which lists the
-- purchases with another one. An outcome is a code, or the record that the key has.
--
-- A refusal must also stop the copies of that purchase that are still in the network,
-- yet store nothing for its key. They are refused alike until the terms change, so the
-- first change after a refusal starts a new round, and a purchase from an earlier round
-- must be sent again, which only a live caller does. In case rounds pass faster than
-- its round trips, its key gets a ticket: "not refused since round R".
local ACCEPTED, SOLD_OUT, NOT_ENOUGH, LIMIT, EARLY, PAUSED, ENDED, BARRED = 0, 1, 2, 3, 4, 5, 6, 7
local EVICTING, AGAIN, OUTDATED = 8, 9, 10 -- these decide nothing

local s, trouble = load(ARGV[1])
if not s then return trouble end
local moreDue = expire(s)

local shut
if s.gate == 'barred' then shut = BARRED
elseif s.gate == 'ended' or s.closes > 0 and s.now >= s.closes then shut = ENDED
elseif s.gate == 'paused' then shut = PAUSED
elseif s.now < s.opens then shut = EARLY
elseif ARGV[2] == '1' then shut = EVICTING end

-- Whatever can turn a refusal into an order changes the terms. Purchases do not.
local terms = string.format('%d,%.0f,%.0f', shut or 0, s.returned, s.available + s.held + s.sold)
local round, refusedOn = s.round, s.refusedOn
if refusedOn ~= '' and refusedOn ~= terms then round, refusedOn = round + 1, '' end
local sentIn = tonumber(ARGV[3])
local outdated = sentIn ~= round

local argv, n, single, repeats = ARGV, (#ARGV - 5) / 3, ARGV[4] == '1', ARGV[5] == '1'
local TOKENS, NAMES, TAILS = 5, 5 + n, 5 + 2 * n
local limit, available, holding = s.limit, s.available, s.hold > 0
local known = redis.call('HMGET', ORDERS, unpack(argv, TOKENS + 1, TOKENS + n))
local bought = limit > 0 and not shut and redis.call('HMGET', BUYERS, unpack(argv, NAMES + 1, NAMES + n))
local head = string.format('%s,%.0f,0,%.0f,', holding and 'h' or 's', s.now, s.hold)
local usual = shut or available > 0 and ACCEPTED or SOLD_OUT

-- This loop is the hot path: it makes no calls to Redis and, as a rule, converts no numbers.
local reply, records, counts, size = { s.now, s.hold, round, usual }, s.records, {}, 0
local fresh, countOf = {}, {} -- what this batch has written, by token and by buyer, if it has repeats
local tickets = {} -- by token: one to write, or false for one to take away
for i = 1, n do
  local token = argv[TOKENS + i]
  local outcome = fresh[token] or known[i]
  local ticket = outcome and tonumber(string.match(outcome, '^x,(%d+)$') or '')
  if ticket or not outcome then
    local buyer, tail = argv[NAMES + i], argv[TAILS + i]
    local count = single and '1' or string.match(tail, '^%d+')
    local units = single and 1 or tonumber(count)
    local before = bought and (countOf[buyer] or bought[i])
    if shut then
      outcome = shut
    elseif bought and units + (before or 0) > limit then
      outcome = moreDue and AGAIN or LIMIT
    elseif units > available then
      outcome = moreDue and AGAIN or available > 0 and NOT_ENOUGH or SOLD_OUT
    elseif outdated and not (ticket and ticket <= sentIn) then
      outcome = OUTDATED
      if not ticket then tickets[token] = 'x,' .. int(round) end
    else
      local record = head .. tail
      outcome, available = ACCEPTED, available - units
      records[size + 1], records[size + 2] = token, record
      if bought then
        if before then count = int(units + before) end
        counts[size + 1], counts[size + 2] = buyer, count
      end
      if repeats then fresh[token], countOf[buyer] = record, count end
      size = size + 2
    end
    if outcome > ACCEPTED and outcome < EVICTING then
      refusedOn = terms
      if ticket or outdated and tickets[token] then tickets[token] = false end
    end
  end
  if outcome ~= usual then push(reply, i, outcome) end
end

if size > 0 then
  local taken = s.available - available
  if holding then
    s.held = s.held + taken
    -- As a rule all were accepted. If not, their tokens move to the front.
    if size < 2 * n then
      for k = 1, size / 2 do argv[TOKENS + k] = records[2 * k - 1] end
    end
    push(s.deadlines, int(s.now + s.hold), table.concat(argv, '', TOKENS + 1, TOKENS + size / 2))
  else
    s.sold = s.sold + taken
  end
  s.available, s.orders = available, s.orders + size / 2
  commit(s)
  if bought then redis.call('HSET', BUYERS, unpack(counts)) end
end
for token, ticket in pairs(tickets) do
  if not fresh[token] then
    if ticket then redis.call('HSET', ORDERS, token, ticket) else redis.call('HDEL', ORDERS, token) end
  end
end
if round ~= s.round or refusedOn ~= s.refusedOn then
  evenIfFull()
  redis.call('HSET', STATE, 'round', int(round), 'refused_on', refusedOn)
end
return reply
