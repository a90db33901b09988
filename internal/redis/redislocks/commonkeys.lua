-- The keys that a batch starts with: the fence counter, the epoch marker unless ARGV[1] is
-- empty, and the backup unless ARGV[2] is. commonKeys is how many that makes. If ARGV[1]
-- is '-' and there is no marker, the counter takes the marker's place.
local KEYS, ARGV = KEYS, ARGV
local counter, markerKey = KEYS[1], ARGV[1] ~= '' and KEYS[2]
local commonKeys = (markerKey and 2 or 1) + (ARGV[2] ~= '' and 1 or 0)
local backupKey = ARGV[2] ~= '' and KEYS[commonKeys]
