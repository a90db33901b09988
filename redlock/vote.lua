-- A Redlock node's answer to one batch. Needs the verbs.lua beside this file, with
-- its layout.lua. Included files are those of package redislocks.
--
-- KEYS, ARGV: as batch.lua, and one more argument: the time in us to take fences
--   from, 0 if the client has no estimate, or -1 if the batch makes no grant.
-- Reply: batch.lua's reply, the run id, the uptime in seconds (-1 if unknown)
--   and the time in us.
--include batch.lua
local proposal = tonumber(ARGV[#ARGV])
local uptime, runID, micros = -1, '', 0

local function field(text, name, pattern)
  local _, last = find(text, name, 1, true)
  return last and match(text, pattern, last + 1)
end

if proposal >= 0 then
  -- An uptime that was read earlier could be that of a server that has restarted
  -- since. So the script that votes reads it.
  local info = tryCall('INFO', 'server')
  if type(info) == 'string' then
    uptime = tonumber(field(info, 'uptime_in_seconds:', '^%d+') or -1)
    runID = field(info, 'run_id:', '^%x+') or ''
  end
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
end

-- Nodes that take their fences from one proposal agree on them. The counter keeps
-- any proposal safe; where it may have been lost, only the node's own clock does.
if proposal < micros - 1000000 or uptime < 2 or call('EXISTS', KEYS[1]) == 0 then
  proposal = nil
end
local reply = runBatch(proposal, newRedlockVerbs)
return reply.err and reply or { reply, runID, uptime, micros }
