-- Keeps the log short.
--
-- From segment.lua: STATE, EVENTS, int, mapOf

-- trim drops the log entries that the database and every consumer group are done with.
-- Positions are consecutive, so a length says which stay; Redis 6.0 has no MINID.
local function trim(segment)
  local done = segment.stored or segment.position
  for _, group in ipairs(redis.call('XINFO', 'GROUPS', EVENTS)) do
    group = mapOf(group)
    local oldest = group.pending > 0 and redis.call('XPENDING', EVENTS, group.name)[2]
    done = math.min(done, string.match(oldest or group['last-delivered-id'], '^%d+') - (oldest and 1 or 0))
  end
  if redis.call('XTRIM', EVENTS, 'MAXLEN', int(segment.position - done)) > 0 then redis.call('HSET', STATE, 'trimmed', '1') end
end
