-- Looks up or moves orders.
--
-- ARGV: for each order, its token, a verb and the verb's argument.
-- Answer: for each, its record afterwards or '' if there is no such order, and
-- a code. A move that the order's state does not allow changes nothing, and nor do the
-- verbs 'look' and 'refund part'.
--
-- From segment.lua: STATE, ORDERS, FIRST_ARG, int, push
-- From log.lua: run
-- From counts.lua: amountOf, shift, buyerOf, charge, SOLD_OUT, NOT_ENOUGH, whyRefused
-- From orders.lua: save, parse, recordOf, rewrite, release
-- From expiry.lua: expire
local DONE, SHORT, AGAIN = 0, 1, 2 -- SHORT: the segment lacks the units for a revival

-- revive sells an expired order if its units can be had. A caller who is refused voids
-- the payment, so no copy of the request that is still in the network may succeed later:
-- each names the time of the order's last change, and a refusal moves that time on.
local function revive(segment, token, order, updated, moreDue)
  if order.updated ~= updated then return nil, AGAIN end
  local amount, buyer = amountOf(segment, order.amount), buyerOf(segment, order.buyer)
  local refusal = whyRefused(segment, amount, buyer)
  if refusal and moreDue then return nil, AGAIN end
  -- Units that look free may have been sold to orders that a restart has lost.
  if refusal or segment.stage == 'halted' or redis.call('HEXISTS', STATE, 'incomplete') == 1 then
    order.updated = order.updated + 1
    local record = recordOf(order)
    redis.call('HSET', ORDERS, token, record)
    return record, (refusal == SOLD_OUT or refusal == NOT_ENOUGH) and SHORT or DONE
  end
  shift(segment, amount, 'available', 'sold')
  charge(buyer, amount, 1)
  order.state = 's'
  return rewrite(segment, token, order)
end

-- apply returns the order's new record, if it has one, and a code other than DONE.
local function apply(segment, token, order, verb, argument, moreDue)
  if order.state == 'h' then
    if order.expires <= segment.now then return release(segment, token, order, 'e') end
    if verb == 'cancel' then return release(segment, token, order, 'c') end
    if verb == 'confirm' then
      shift(segment, amountOf(segment, order.amount), 'held', 'sold')
      order.state = 's'
      return rewrite(segment, token, order)
    end
    if verb == 'extend' and segment.now + argument > order.expires then
      order.expires = segment.now + argument
      push(segment.deadlines, int(order.expires), token)
      return rewrite(segment, token, order)
    end
  elseif order.state == 's' and verb == 'refund' and not string.find(order.details, ';', 1, true) then
    return release(segment, token, order, 'r') -- refund.lua takes an order that has had part of its units back
  elseif order.state == 'e' and verb == 'revive' then
    return revive(segment, token, order, tonumber(argument), moreDue)
  end
end

local function moveAll(segment)
  local moreDue, tokens = expire(segment), {}
  for i = FIRST_ARG, #ARGV, 3 do push(tokens, ARGV[i]) end
  local records, fresh, answer = redis.call('HMGET', ORDERS, unpack(tokens)), {}, {}
  for i, token in ipairs(tokens) do
    local verb, argument = ARGV[FIRST_ARG + 3 * i - 2], ARGV[FIRST_ARG + 3 * i - 1]
    local record = fresh[token] or records[i]
    local order = record and parse(record)
    local changed, code
    if order then changed, code = apply(segment, token, order, verb, argument, moreDue) end
    fresh[token] = changed or record
    push(answer, order and fresh[token] or '', code or DONE)
  end
  save(segment)
  return answer
end

return run('trade', moveAll)
