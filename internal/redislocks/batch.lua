-- One batch of claims, all in one slot. This file does the common work, free
-- names and plain releases, with few calls; line.lua, verbs.lua and perform.lua
-- follow it in the same script and do the rest.
--
-- KEYS: the fence counter, then n lock keys, then their n line keys.
-- ARGV: runs of operations, releases first. A run is six values:
--   verb, count, the claims' ids joined, their terms, and two numbers a and b.
--   release  a: ms to keep the name taken   b: ms to keep a tombstone
--   yield    as release, and leaves a gap for clients that poll
--   acquire  a: ms to hold                  b: ms to keep a place, or 0 for none
--   renew    a: ms to hold
--   break    a: 1 to free the name at once
-- Reply: fence, spare fences, the time in ms, and then four values (position,
--   status, x, y) for each operation whose outcome is not the usual one. The
--   usual outcome of an acquire is a grant with that fence.
local call, sub = redis.call, string.sub
local GRANTED, BUSY, GONE, FAILED, FOREIGN = 1, 2, 3, 4, 5
local ID, BLOCK = 32, 32

local n = (#KEYS - 1) / 2
local reply = { 0, 0, 0 }
local function answer(i, status, x, y)
  local size = #reply
  reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4] = i, status, x or 0, y or 0
end

-- The operations left for line.lua: the position, run and id of each.
local hard, left = {}, 0
local lines = call('EXISTS', unpack(KEYS, n + 2))
-- Where most names have a line, asking for each would cost more than it saves.
local mostlyFree = lines <= n / 2
local run, i = 1, 0

while ARGV[run] == 'release' do
  local count, ids = tonumber(ARGV[run + 1]), ARGV[run + 2]
  local plain = mostlyFree and ARGV[run + 4] == '0' and ARGV[run + 5] == '0'
  local values = plain and call('MGET', unpack(KEYS, i + 2, i + 1 + count))
  local freed, size = {}, 0
  for j = 1, count do
    i = i + 1
    local id = sub(ids, (j - 1) * ID + 1, j * ID)
    if not plain or lines > 0 and call('EXISTS', KEYS[n + 1 + i]) == 1 then
      hard[left + 1], hard[left + 2], hard[left + 3], left = i, run, id, left + 3
    elseif values[j] and (sub(values[j], 1, ID) == id or sub(values[j], 1, ID + 1) == '~' .. id) then
      size = size + 1
      freed[size] = KEYS[i + 1]
    else
      answer(i, GONE)
    end
  end
  if size > 0 then
    call('DEL', unpack(freed))
  end
  run = run + 6
end
if i == n and left == 0 then
  return reply
end

local time = redis.pcall('TIME')
if time.err then
  local why = 'the server refuses TIME in scripts, which fences and lines need: ' .. time.err
  for k = 1, left, 3 do
    answer(hard[k], FAILED, why)
  end
  for k = i + 1, n do
    answer(k, FAILED, why)
  end
  return reply
end

-- Lua would round a large number to 14 digits, and '%.0f' is slow.
local function digits(number)
  local low = number % 1e8
  return string.format('%d%08d', (number - low) / 1e8, low)
end

-- Fences are microseconds, so they go on rising if the counter is lost. A block
-- is taken from the past and so never leads the clock. All names in the batch
-- share it: fences compare only within a name.
local micros = time[1] * 1000000 + time[2]
local clock = proposal or micros -- only vote.lua has a proposal
local first = math.max((tonumber(call('GET', KEYS[1])) or 0) + 1, clock - BLOCK + 1)
local last = math.max(first, clock)
local blockSuffix = '|' .. digits(first) .. string.format('|%d', last - first)
local granted = false
reply[1], reply[2] = first, last - first

local pcallRedis = redis.pcall
local firstAcquire = i + 1
while i < n do
  local count, ids = tonumber(ARGV[run + 1]), ARGV[run + 2]
  local plain, rest, hold = mostlyFree and ARGV[run] == 'acquire', ARGV[run + 3] .. blockSuffix, ARGV[run + 4]
  for j = 1, count do
    i = i + 1
    local id = sub(ids, (j - 1) * ID + 1, j * ID)
    local set = plain and (lines == 0 or call('EXISTS', KEYS[n + 1 + i]) == 0)
      and pcallRedis('SET', KEYS[i + 1], id .. rest, 'NX', 'PX', hold)
    if set and set.ok then
      granted = true
    else
      hard[left + 1], hard[left + 2], hard[left + 3], left = i, run, id, left + 3
    end
  end
  run = run + 6
end
if left == 0 then
  call('SET', KEYS[1], digits(last))
  return reply
end
