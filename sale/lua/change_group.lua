-- Changes a consumer group or its parked events.
--
-- ARGV: the group; a verb: 'resend' every order, 'forget' the group, or 'park', 'replay' or
--   'drop' an event; the event's field in PARKED; the event to park.
-- Answer: 1, or 0 if there is no such group or event.
--
-- From segment.lua: STATE, ORDERS, EVENTS, PARKED, CHANNEL, NOTICE, FIRST_ARG, evenIfFull
-- From log.lua: run
-- From group.lua: GROUP, DONE, RESEND, logForGroup
local verb, field, event = ARGV[FIRST_ARG + 1], ARGV[FIRST_ARG + 2], ARGV[FIRST_ARG + 3]

-- replay sends the order as it is now, since it may have moved on while it was parked.
local function replay(segment, parked)
  local records = string.sub(parked, string.find(parked, '\n', 1, true) + 1)
  local token = string.sub(records, 1, string.find(records, '\0', 1, true) - 1)
  local record = token ~= '' and redis.call('HGET', ORDERS, token)
  logForGroup(segment, 1, record and token .. '\0' .. record or records)
end

local function changeGroup(segment)
  evenIfFull()
  if verb == 'park' then return redis.call('HSET', PARKED, field, event) end
  if verb == 'replay' or verb == 'drop' then
    local parked = redis.call('HGET', PARKED, field)
    if parked and verb == 'replay' then replay(segment, parked) end
    return redis.call('HDEL', PARKED, field)
  end

  if redis.call('HEXISTS', STATE, DONE) == 0 then return 0 end
  if verb == 'resend' then
    redis.call('HSET', STATE, RESEND, '0')
    redis.pcall('PUBLISH', CHANNEL, NOTICE)
  else
    redis.call('XGROUP', 'DESTROY', EVENTS, GROUP)
    redis.call('HDEL', STATE, DONE, RESEND)
  end
  return 1
end

return run('read', changeGroup)
