-- What the scripts for consumer groups share. Their first argument is the group.
--
-- From segment.lua: STATE, FIRST_ARG, int
-- From log.lua: appendToLog
local GROUP = ARGV[FIRST_ARG]
-- All workers read under one name. Idle time alone decides a takeover, and dead
-- workers leave no names behind.
local CONSUMER = 'holdfast'
-- DONE counts the events that the group has acknowledged: events - DONE is its backlog.
local DONE = 'done:' .. GROUP
-- RESEND is the cursor of a pass over ORDERS, for a group that lacks entries.
local RESEND = 'resend:' .. GROUP

-- logForGroup appends an entry that other groups skip.
local function logForGroup(segment, count, records)
  appendToLog(segment, count, records, GROUP)
  if redis.call('HEXISTS', STATE, DONE) == 1 then redis.call('HINCRBY', STATE, DONE, int(-count)) end
end
