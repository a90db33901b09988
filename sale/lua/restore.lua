-- Puts back the orders that the segment lacks.
--   ARGV[2...]  token, record, ...
-- Replies with the number of orders in the segment.
local s, trouble = load(ARGV[1])
if not s then return trouble end

local tokens = {}
for i = 2, #ARGV, 2 do push(tokens, ARGV[i]) end
for i, known in ipairs(redis.call('HMGET', ORDERS, unpack(tokens))) do
  if not (known and parse(known)) then
    local record = ARGV[2 * i + 1]
    local order = parse(record)
    push(s.records, tokens[i], record)
    s.orders, s.events = s.orders + 1, s.events + 1
    if order.state == 'h' then
      s.held = s.held + order.quantity
      push(s.deadlines, int(order.expires), tokens[i])
    elseif order.state == 's' then
      s.sold = s.sold + order.quantity
    end
    if s.limit > 0 and (order.state == 'h' or order.state == 's') then
      s.refunds[order.buyer] = (s.refunds[order.buyer] or 0) - order.quantity
    end
  end
end
save(s)
-- These orders are in no stream entry, so groups must be sent them from ORDERS.
redis.call('HSET', STATE, 'trimmed', '1')
return s.orders
