-- Reads a page of a buyer's orders, the latest first.
--
-- ARGV: the buyer; the token to start from, or '' for the latest.
-- Answer: {the token to go on from or '', token, record, ...}.
--
-- From segment.lua: ORDERS, BUYERS, FIRST_ARG, push
-- From log.lua: run
-- From counts.lua: PREVIOUS, buyerOf
-- From expiry.lua: expire
local name, from = unpack(ARGV, FIRST_ARG)
local PAGE = 200

local function listOrders(segment)
  expire(segment)
  local answer, token = { '' }, from ~= '' and from or buyerOf(segment, name).latest
  for _ = 1, PAGE do
    if not token then break end
    push(answer, token, redis.call('HGET', ORDERS, token) or '')
    token = redis.call('HGET', BUYERS, PREVIOUS .. token)
  end
  answer[1] = token or ''
  return answer
end

return run('trade', listOrders)
