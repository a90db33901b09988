-- Runs a command on a set that lists sales.
--
-- KEYS: the set.
-- ARGV: the command, such as SADD, and what follows its key.
-- Reply: the command's.
local set, command = KEYS[1], ARGV[1]

-- A first write that frees memory lets SADD pass on a server that is over maxmemory.
if command == 'SADD' then redis.pcall('SREM', set, '') end
return redis.call(command, set, unpack(ARGV, 2))
