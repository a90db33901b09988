-- Says whether a slot's backup has been evicted.
--
-- KEYS: the backup, last. A key before it only routes the script.
-- ARGV: the backup's grace in ms.
-- Reply: the ms that are left of the grace, and when the backup was created.
--include layout.lua
--include backup.lua
local time = call('TIME')
return { openBackup(KEYS[#KEYS], ARGV[1] + 0).pause(time[1] * 1000 + math.floor(time[2] / 1000)) }
