-- Decides n purchases.
--   ARGV[2]  '1' if the server may evict keys, so that nothing new is to be sold
--   then     n tokens, n buyers, n quantities and n record tails
-- Replies {now, hold, outcome...}. An outcome is a code, or the record that the key already has.
local ACCEPTED, SOLD_OUT, NOT_ENOUGH, LIMIT, EARLY, PAUSED, ENDED, EVICTING, AGAIN = 0, 1, 2, 3, 4, 5, 6, 7, 8
local VOID = 120 -- 'x' starts a list of calls that were refused, in case a copy arrives late

local s, trouble = load(ARGV[1])
if not s then return trouble end
local moreDue = expire(s)

local shut
if s.gate == 'ended' or s.closes > 0 and s.now >= s.closes then shut = ENDED
elseif s.gate == 'paused' then shut = PAUSED
elseif s.now < s.opens then shut = EARLY
elseif ARGV[2] == '1' then shut = EVICTING end

local argv, n = ARGV, (#ARGV - 2) / 4
local limit, available, holding = s.limit, s.available, s.hold > 0
local known = redis.call('HMGET', ORDERS, unpack(argv, 3, 2 + n))
local bought = limit > 0 and not shut and redis.call('HMGET', BUYERS, unpack(argv, 3 + n, 2 + 2 * n))
local head = (holding and 'h,' or 's,') .. int(s.now) .. ',0,' .. int(s.hold) .. ','
local deadline = holding and int(s.now + s.hold)

-- This loop is the hot path: it makes no calls to Redis and, as a rule, converts no numbers.
local reply, records, deadlines, counts, size = { s.now, s.hold }, s.records, s.deadlines, {}, 0
local fresh, countOf = {}, {} -- what this batch has written, by token and by buyer
for i = 1, n do
  local token = argv[2 + i]
  local outcome = fresh[token] or known[i]
  if outcome and string.byte(outcome) == VOID then
    outcome = string.find(outcome, string.match(argv[2 + 3 * n + i], ',[^,]*'), 1, true) and AGAIN
  end
  outcome = outcome or shut
  if not outcome then
    local buyer, count = argv[2 + n + i], argv[2 + 2 * n + i]
    local units = count == '1' and 1 or tonumber(count)
    local before = bought and (countOf[buyer] or bought[i])
    if bought and units + (before or 0) > limit then
      outcome = moreDue and AGAIN or LIMIT
    elseif units > available then
      outcome = moreDue and AGAIN or available > 0 and NOT_ENOUGH or SOLD_OUT
    else
      local record = head .. argv[2 + 3 * n + i]
      outcome, available, fresh[token] = ACCEPTED, available - units, record
      records[size + 1], records[size + 2] = token, record
      if holding then deadlines[size + 1], deadlines[size + 2] = deadline, token end
      if bought then
        if before then count = int(units + before) end
        countOf[buyer], counts[size + 1], counts[size + 2] = count, buyer, count
      end
      size = size + 2
    end
  end
  reply[2 + i] = outcome
end

if size > 0 then
  local taken = s.available - available
  if holding then s.held = s.held + taken else s.sold = s.sold + taken end
  s.available, s.orders = available, s.orders + size / 2
  commit(s)
  if bought then redis.call('HSET', BUYERS, unpack(counts)) end
end
return reply
