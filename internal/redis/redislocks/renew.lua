-- Renews holders, all in one slot.
--
-- While a Cluster moves a slot, it runs a script only if all its keys exist on one
-- node. So this one declares no more keys than each renewal needs.
--
-- ARGV: the position in KEYS of the backup, or 0 for none; the backup's grace in
--   ms; then four values for each renewal: the positions in KEYS of its lock key
--   and its line key, each 0 if left out; its record; and the ms to hold.
-- Reply: a digit for each renewal: 0 if it was renewed, or else its status.
--include layout.lua
--include backup.lua
--include name.lua
local FIRST_RENEWAL, RENEWAL_SIZE = 3, 4

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local backupKey = KEYS[ARGV[1] + 0]
local backup = backupKey and openBackup(backupKey, ARGV[2] + 0)
local name = newName(now, backup)

local function renew(lock, line, record, ms)
  name.open(lock, line)
  if name.value == SHARED and not line then
    -- The line key may be on another node, where its part is renewed apart. The
    -- lock key must not end before that; to end later does no harm.
    if termsOf(record) ~= '1' and call('PTTL', lock) < ms then
      call('PEXPIRE', lock, ms)
    end
    return NEEDS_LINE
  end
  local renewed = name.renew(sub(record, 1, ID_LENGTH), record, ms)
  name.close()
  return renewed and 0 or GONE
end

-- A replica may merely lack a key, and a full server must still let holders renew.
-- This write changes nothing. A replica refuses it, and a full server refuses
-- nothing after it.
local written = tryCall('RENAMENX', KEYS[1], KEYS[1])
if type(written) == 'table' and find(written.err, 'READONLY', 1, true) then
  return written
end
if backup then
  backup.pause(now)
end

local reply = {}
for at = FIRST_RENEWAL, #ARGV, RENEWAL_SIZE do
  reply[#reply + 1] = renew(KEYS[ARGV[at] + 0], KEYS[ARGV[at + 1] + 0], ARGV[at + 2], ARGV[at + 3] + 0)
end
-- miniredis would leave a single digit a number.
return table.concat(reply) .. ''
