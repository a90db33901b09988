-- Expires due holds and describes the segment, whatever its epoch, stage and format.
--
-- Reply: the fields of the state hash and a few that are worked out here, as
-- field, value, ... joined by NUL.
--
-- From segment.lua: STATE, PARKED, int, clock, push, evenIfFull, readSegment
-- From expiry.lua: expire, nextDeadline
local segment = readSegment(redis.call('HGET', STATE, 'epoch') or '', 'read')
if segment and segment.held > 0 then evenIfFull() end
local moreDue = segment and expire(segment)

local fields = redis.call('HGETALL', STATE)
if segment then
  push(fields, 'keys', int(#KEYS))
  push(fields, 'now', int(segment.now))
  push(fields, 'more_due', moreDue and '1' or '0')
  push(fields, 'next_deadline', int(nextDeadline(segment)))
  push(fields, 'parked', int(redis.call('HLEN', PARKED) - 1))
else
  push(fields, 'keys', int(redis.call('EXISTS', unpack(KEYS))))
  push(fields, 'now', int(clock()))
end
return table.concat(fields, '\0')
