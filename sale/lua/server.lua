-- Steps for a segment that finds itself on a restarted or promoted server.
--
-- ARGV: a verb, and the server's id. 'probe' logs an empty entry. Once the database has
--   taken that, it has nothing that the segment lacks, and takes no late batch of the old
--   server. 'trust' records the server as checked, and 'distrust' also that it may have
--   lost orders.
-- Answer: 1.
--
-- From segment.lua: STATE, FIRST_ARG, evenIfFull
-- From log.lua: appendToLog, run
local verb, server = unpack(ARGV, FIRST_ARG)

local function checkServer(segment)
  evenIfFull()
  if verb == 'probe' then
    appendToLog(segment, 0, '')
    return 1
  end
  if verb == 'distrust' then redis.call('HSET', STATE, 'incomplete', '1') end
  redis.call('HSET', STATE, 'server', server)
  return 1
end

return run('read', checkServer)
