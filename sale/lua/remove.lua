-- Deletes the segment's keys.
--
-- Reply: 1, or 0 if it is not the segment that the caller knew or is not to be deleted.
--
-- From lifecycle.lua: mayBecome
-- From segment.lua: STATE, EPOCH
local epoch, stage = unpack(redis.call('HMGET', STATE, 'epoch', 'stage'))
if epoch ~= EPOCH or not mayBecome(stage, 'absent') then return 0 end
redis.call('UNLINK', unpack(KEYS))
return 1
