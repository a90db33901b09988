-- An operator's changes to a group.
--   ARGV[3]  'resend' every order, 'forget' the group, or 'replay' or 'drop' the parked event ARGV[4]
-- Replies 1, or 0 if there is no such group or event.
local s, trouble = load(ARGV[1])
if not s then return trouble end
local verb = ARGV[3]

if verb == 'replay' or verb == 'drop' then
  local parked = redis.call('HGET', PARKED, ARGV[4])
  if not parked then return 0 end
  if verb == 'replay' and redis.call('HEXISTS', STATE, DONE) == 1 then
    publishToGroup(1, string.sub(parked, string.find(parked, '\n', 1, true) + 1))
  end
  return redis.call('HDEL', PARKED, ARGV[4])
end

if redis.call('HEXISTS', STATE, DONE) == 0 then return 0 end
if verb == 'resend' then
  redis.call('HSET', STATE, RESEND, '0')
else
  redis.call('XGROUP', 'DESTROY', EVENTS, GROUP)
  redis.call('HDEL', STATE, DONE, RESEND)
end
return 1
