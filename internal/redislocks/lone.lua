-- A shortcut in front of batch.lua for one plain release or one acquire of a free
-- name, which is most batches on a Cluster. It writes nothing unless it replies.
--
-- Reply: 0 for a release, or the last fence of a grant with a whole block.
if #KEYS == 3 then
  local call, verb = redis.call, ARGV[1]
  if verb == 'release' then
    if ARGV[5] == '0' and ARGV[6] == '0' and call('EXISTS', KEYS[3]) == 0 then
      local value = redis.pcall('GET', KEYS[2])
      if type(value) == 'string' and string.sub(value, 1, 32) == ARGV[3] then
        call('DEL', KEYS[2])
        return 0
      end
    end
  elseif verb == 'acquire' and call('EXISTS', KEYS[2], KEYS[3]) == 0 then
    local time = redis.pcall('TIME')
    local seconds, micros = time[1], tonumber(time[2] or 0)
    local last = micros >= 31 and seconds * 1000000 + micros
    if last and (tonumber(call('GET', KEYS[1])) or 0) < last - 31 then
      local value = string.format('%s%s|%s%06d|31', ARGV[3], ARGV[4], seconds, micros - 31)
      if redis.pcall('SET', KEYS[2], value, 'PX', ARGV[5]).ok then
        call('SET', KEYS[1], string.format('%s%06d', seconds, micros))
        return last
      end
    end
  end
end
