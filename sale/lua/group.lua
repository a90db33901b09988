-- What the scripts for consumer groups share. ARGV[2] is the group.
local GROUP = ARGV[2]
-- All workers read under one name. Idle time alone decides a takeover, and dead
-- workers leave no names behind.
local CONSUMER = 'holdfast'
-- DONE counts the events that the group has acknowledged: events - DONE is its backlog.
local DONE = 'done:' .. GROUP
-- RESEND is the cursor of a pass over ORDERS, for a group that lacks entries.
local RESEND = 'resend:' .. GROUP

local function mapOf(list)
  local map = {}
  for i = 1, #list, 2 do map[list[i]] = list[i + 1] end
  return map
end

-- publishToGroup appends an entry that other groups skip.
local function publishToGroup(n, records)
  redis.call('XADD', EVENTS, '*', 'n', int(n), 'records', records, 'for', GROUP)
  redis.call('HINCRBY', STATE, DONE, int(-n))
end
