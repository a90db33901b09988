-- Expires due holds and describes the segment, whatever its epoch.
-- Replies with the fields of the state hash and a few that are worked out here.
local epoch, format = unpack(redis.call('HMGET', STATE, 'epoch', 'format'))
local s = format == '1' and load(epoch)
if s and s.hold > 0 then evenIfFull() end
local moreDue = s and expire(s)

local fields = redis.call('HGETALL', STATE)
push(fields, 'keys', int(redis.call('EXISTS', unpack(KEYS))))
if s then
  push(fields, 'now', int(s.now))
  push(fields, 'more_due', moreDue and '1' or '0')
  push(fields, 'parked', int(redis.call('HLEN', PARKED) - 1))
end
return fields
