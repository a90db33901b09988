-- Refunds part of a sold order, as the caller has worked it out from the record.
--
-- ARGV: the token; the details that the caller saw, which list the order's refunds; the
--   details with this refund; the order's state afterwards; the amount; 'available' to put
--   it back on sale, or 'writtenOff'.
-- Answer: the new record, or '' if the order is no longer as the caller saw it.
--
-- From segment.lua: ORDERS, FIRST_ARG
-- From log.lua: run
-- From counts.lua: amountOf
-- From orders.lua: save, parse, rewrite, giveBack
local token, seen, details, state, amountText, destination = unpack(ARGV, FIRST_ARG)

local function refund(segment)
  local order = parse(redis.call('HGET', ORDERS, token) or '')
  if not order or order.state ~= 's' or order.details ~= seen then return '' end
  local amount = amountOf(segment, amountText)
  giveBack(segment, order, amount, destination)
  if destination == 'writtenOff' then segment.addedToTotal = -amount.units end
  order.state, order.details = state, details
  local record = rewrite(segment, token, order)
  save(segment)
  return record
end

return run('trade', refund)
