-- Compares a holder's fences with their stamps, then stamps or writes.
--
-- KEYS     the n stamps, then in a Cluster the keys that the commands write
-- ARGV     'stamp' or 'write'; n; for each stamp, the fence and '1' if it is
--          shared; for each command, its length and its words
-- Reply    nil           done
--          {i, stamp}    refused because of the i-th stamp; nothing was changed
--          {-i, error}   the i-th command failed, after those before it ran

local stamping, n = ARGV[1] == 'stamp', tonumber(ARGV[2])

-- Fences are compared as digits, since Lua's numbers hold only 53 bits.
local function above(a, b)
  return #a > #b or #a == #b and a > b
end

local raise = {}
for i = 1, n do
  local fence, shared = ARGV[2 * i + 1], ARGV[2 * i + 2] == '1'
  local stamp = redis.call('GET', KEYS[i]) or '0'
  local behind = stamp ~= fence and not shared
  if not string.match(stamp, '^%d+$') or above(stamp, fence) or behind and not stamping then
    return {i, stamp}
  end
  if behind then raise[#raise + 1] = i end
end
for _, i in ipairs(raise) do
  redis.call('SET', KEYS[i], ARGV[2 * i + 1])
end

local at, command = 2 * n + 3, 1
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  local reply = redis.pcall(unpack(ARGV, at + 1, last))
  if type(reply) == 'table' and reply.err then
    return {-command, reply.err}
  end
  at, command = last + 1, command + 1
end
