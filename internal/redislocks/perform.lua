-- The end of a batch: runs the operations that batch.lua left, by their verbs.
local function perform(position, at, id)
  open(position)
  local status, x, y = verbs[ARGV[at]](id, id .. ARGV[at + 3], ARGV[at + 4], ARGV[at + 5])
  close()
  if status then
    answer(position, status, x, y)
  end
end

-- Scripts do not roll back, so one operation's error must not cost the others their replies.
for k = 1, left, 3 do
  local ok, failure = pcall(perform, hard[k], hard[k + 1], hard[k + 2])
  failure = not ok and (type(failure) == 'table' and failure.err or tostring(failure))
  if failure and string.find(failure, 'OOM ', 1, true) and ARGV[hard[k + 1]] ~= 'acquire' then
    -- A full server must still let holders renew and leave. It refuses nothing
    -- once a script has made a write that needs no memory.
    pcallRedis('ZREM', line, '')
    failure = not pcall(perform, hard[k], hard[k + 1], hard[k + 2]) and failure
  end
  if failure then
    if sub(failure, 1, 8) == 'READONLY' then
      return redis.error_reply(failure) -- makes the driver drop its connection to a demoted primary
    end
    answer(hard[k], FAILED, failure)
  end
end
if granted then
  call('SET', KEYS[1], digits(last))
end
-- A message is only a shortcut, and the user may have no right to publish.
for channel, message in pairs(messages) do
  pcallRedis('PUBLISH', sub(KEYS[1], 1, (string.find(KEYS[1], '\255', 1, true))) .. channel, message)
end
return reply
