-- Deletes the segment. An empty ARGV[1] expects the state hash to be missing.
if (redis.call('HGET', STATE, 'epoch') or '') ~= ARGV[1] then return 0 end
return redis.call('UNLINK', unpack(KEYS))
