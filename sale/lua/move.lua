-- Looks up or moves orders.
--   ARGV[2...]  for each: token, verb, argument
-- Replies with each order's record afterwards, or 0 if there is no such order.
-- A move that the order's state does not allow changes nothing.
local NEXT = { h = { confirm = 's', cancel = 'c' }, s = { refund = 'r' } }

local s, trouble = load(ARGV[1])
if not s then return trouble end
expire(s)

local tokens = {}
for i = 2, #ARGV, 3 do push(tokens, ARGV[i]) end
local reply, fresh = redis.call('HMGET', ORDERS, unpack(tokens)), {}
for i, token in ipairs(tokens) do
  local verb, argument = ARGV[3 * i], ARGV[3 * i + 1]
  local record = fresh[token] or reply[i]
  local order = record and parse(record)
  if not order then
    record = false
  elseif order.state == 'h' and order.expires <= s.now then
    record = advance(s, token, order, 'e')
  elseif NEXT[order.state] and NEXT[order.state][verb] then
    record = advance(s, token, order, NEXT[order.state][verb])
  elseif verb == 'extend' and order.state == 'h' and s.now + argument > order.expires then
    order.expires = s.now + argument
    push(s.deadlines, int(order.expires), token)
    record = rewrite(s, token, order)
  end
  fresh[token], reply[i] = record, record or 0
end
commit(s)
return reply
