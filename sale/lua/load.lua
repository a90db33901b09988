-- The steps by which a segment is created, upgraded, or brought up to date from the
-- database. One process loads a sale at a time: it gives the segments a new epoch, which
-- no other script is sent with until the last step, and holds a lease on that work.
--
-- ARGV: the step, and its own arguments.
-- Reply: 1, 'stale', or 'busy' while another process has the lease.
--
-- From lifecycle.lua: allows, mayBecome
-- From segment.lua: STATE, ORDERS, BUYERS, HOLDS, EVENTS, PARKED, MARKS, EPOCH, CHANNEL, NOTICE, FIRST_ARG, int, clock
-- From segment.lua: mapOf, evenIfFull
-- From log.lua: MARK_LENGTH, RING_SIZE, DATABASE_GROUP
local state = redis.call('HMGET', STATE, 'epoch', 'stage', 'lease')
local epoch, stage, lease = state[1] or '', state[2] or 'absent', tonumber(state[3] or 0)
local steps = {}

-- begin stops the segment and leaves its contents. The arguments are the new epoch, the
-- lease's length, and field, value, ... for the state hash.
function steps.begin(newEpoch, leaseLength, ...)
  if epoch == newEpoch then return 1 end
  if epoch ~= EPOCH or not mayBecome(stage, 'loading') then return 'stale' end
  local now = clock()
  if stage == 'loading' and now < lease then return 'busy' end
  if stage ~= 'absent' then evenIfFull() end
  if stage ~= 'loading' then redis.call('HSET', STATE, 'was', stage) end
  redis.call('HSET', STATE, 'epoch', newEpoch, 'stage', 'loading', 'lease', int(now + leaseLength), ...)
  return 1
end

function steps.renew(leaseLength)
  evenIfFull()
  redis.call('HSET', STATE, 'lease', int(clock() + leaseLength))
  return 1
end

-- reset empties the segment but for its parked events and its consumer groups, and its
-- orders if keepOrders is '1'. The rest is field, value, ... for the state hash.
function steps.reset(keepOrders, position, mark, ...)
  local old = mapOf(redis.call('HGETALL', STATE))
  redis.call('UNLINK', STATE, BUYERS, HOLDS, EVENTS, MARKS)
  if keepOrders ~= '1' then redis.call('UNLINK', ORDERS) end
  redis.call('HSET', STATE, 'format', '2', 'epoch', EPOCH, 'stage', 'loading', 'lease', old.lease, 'was', old.was,
    'reset', EPOCH, 'position', position, 'last_change', position, 'mark', mark, 'unstored_since', '0', 'returned', '0',
    'round', '0', 'refused_on', '', ...)
  if keepOrders ~= '1' then redis.call('HSET', STATE, 'partial', '1') end
  redis.call('HSET', ORDERS, '', '')
  redis.call('HSET', BUYERS, '', '')
  redis.call('HSET', PARKED, '', '')
  redis.call('ZADD', HOLDS, '+inf', '')
  redis.call('SET', MARKS, '-')
  if mark ~= '' then redis.call('SETRANGE', MARKS, int(position % RING_SIZE * MARK_LENGTH), mark) end
  -- An entry without records tells consumers that the sale exists.
  redis.call('XADD', EVENTS, position .. '-1', 'n', '0', 'records', '', 'for', '')

  -- The orders are in no entry of the new log, so groups must be sent them from ORDERS.
  local events, stored = unpack(redis.call('HMGET', STATE, 'events', 'stored'))
  if events ~= '0' then redis.call('HSET', STATE, 'trimmed', '1') end
  for field in pairs(old) do
    local group = string.match(field, '^done:(.*)')
    if group and not (stored and group == DATABASE_GROUP) then
      redis.call('XGROUP', 'CREATE', EVENTS, group, '0')
      redis.call('HSET', STATE, field, events, 'resend:' .. group, '0')
    end
  end
  return 1
end

-- fill adds field, value, ... to the key with that name, or for 'holds', time, tokens, ...
function steps.fill(name, ...)
  redis.call(name == 'holds' and 'ZADD' or 'HSET', ({ orders = ORDERS, buyers = BUYERS, holds = HOLDS })[name], ...)
  return 1
end

-- finish starts the segment. A failover may have lost the reset or a page of fill, which
-- the sizes show: with its placeholder, each key has more than was filled in.
function steps.finish(nextStage, orders, buyers, holds)
  local whole = redis.call('HGET', STATE, 'reset') == EPOCH and redis.call('HLEN', ORDERS) > tonumber(orders)
    and redis.call('HLEN', BUYERS) > tonumber(buyers) and redis.call('ZCARD', HOLDS) > tonumber(holds)
  if not whole or not mayBecome(stage, nextStage) then return 'stale' end
  redis.call('HDEL', STATE, 'partial', 'was', 'lease', 'reset')
  redis.call('HSET', STATE, 'stage', nextStage)
  redis.pcall('PUBLISH', CHANNEL, NOTICE)
  return 1
end

local step = ARGV[FIRST_ARG]
if step ~= 'begin' and (epoch ~= EPOCH or not allows(stage, 'fill')) then return 'stale' end
return steps[step](unpack(ARGV, FIRST_ARG + 1))
