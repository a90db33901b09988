-- One batch of operations, all in one slot.
--
-- Most operations free a name, or take a free one, with nobody waiting. This file does
-- those with few calls, and leaves the others to contended.lua. Lua makes a script's
-- functions anew at each run, so each file is included only where it comes to be needed.
--
-- KEYS: those of commonkeys.lua; then n lock keys; then their n line keys.
-- ARGV: what the marker must start with for anything to be granted, '' for no
--   check, or '-' to grant nothing; the backup's grace in ms, or '' for no backup;
--   then runs of operations, releases first. A run is five values: a verb, the
--   claims' ids joined, the rest of their records, and the verb's two numbers.
-- Reply: the block of fences, '|FIRST|SPARE' or '' if none was needed. That is all if
--   every acquire was granted with the block and every release freed its name.
--   Otherwise it is the list that contended.lua returns.
--
-- fenceClock, if given, is the time in microseconds to take fences from. addVerbs is as
-- in contended.lua. keyCount, if given, is how many of KEYS are this batch's, and
-- known what the first lock keys hold.
local function runBatch(fenceClock, addVerbs, keyCount, known)
  --include layout.lua
  --include commonkeys.lua
  local FENCE_BLOCK = 32
  local token, backup = ARGV[1], false
  if backupKey then
    --include backup.lua
    backup = openBackup(backupKey, ARGV[2] + 0)
  end
  local n = ((keyCount or #KEYS) - commonKeys) / 2
  -- The keys of the operation at a position are KEYS[LOCKS + position] and KEYS[LINES + position].
  local LOCKS, LINES = commonKeys, commonKeys + n

  -- left has the positions of the operations that are not done here.
  local left, leftCount = {}, 0
  local lines = call('EXISTS', unpack(KEYS, LINES + 1, LINES + n))
  -- Where most names have a line, asking for each would cost more than it saves.
  local mostlyFree = lines <= n / 2
  local run, position = FIRST_RUN, 0

  while ARGV[run] == 'write' do -- data.lua has done all there is to these
    position = position + #ARGV[run + 1] / ID_LENGTH
    run = run + RUN_SIZE
  end
  while ARGV[run] == 'release' do
    local ids, keepMs, tombstoneMs = ARGV[run + 1], ARGV[run + 3], ARGV[run + 4]
    local count, plain = #ids / ID_LENGTH, mostlyFree and keepMs == '0' and tombstoneMs == '0'
    local values, before = known, 0
    if plain and not (known and #known >= position + count) then
      values, before = call('MGET', unpack(KEYS, LOCKS + position + 1, LOCKS + position + count)), position
    end
    local freed = 0
    for idEnd = ID_LENGTH, #ids, ID_LENGTH do
      position = position + 1
      local value = plain and values[position - before]
      local id = value and sub(ids, idEnd - ID_LENGTH + 1, idEnd)
      if id and find(value, id, 1, true) == 1 and (lines == 0 or call('EXISTS', KEYS[LINES + position]) == 0) then
        freed = freed + 1
        values[freed] = KEYS[LOCKS + position] -- the list is reused for the keys to delete
        if backup then
          backup.forget(values[freed], id)
        end
      else
        leftCount = leftCount + 1
        left[leftCount] = position
      end
    end
    if freed > 0 then
      call('DEL', unpack(values, 1, freed))
    end
    run = run + RUN_SIZE
  end
  if position == n and leftCount == 0 then
    return ''
  end

  local time, stored = call('TIME'), markerKey and call('MGET', counter, markerKey) or call('MGET', counter)
  local lastReserved, marker = stored[1], stored[2]
  local micros = time[1] * 1000000 + time[2]
  local now = (micros - micros % 1000) / 1000
  -- A marker with another token means that the server has lost data, or been
  -- replaced, since the client looked. Earlier holders may not know yet.
  local pauseMs = backup and backup.pause(now) or 0
  local mayGrant = pauseMs == 0 and (token == '' or marker and find(marker, token, 1, true) == 1)
  if backup then
    backup.sweep(now, micros)
  end

  -- Fences are microseconds, so they go on rising if the counter is lost. A block
  -- is taken from the past and so never leads the clock. All names in the batch
  -- share it: fences compare only within a name.
  local clock = fenceClock or micros
  local firstFence = math.max((tonumber(lastReserved) or 0) + 1, clock - FENCE_BLOCK + 1)
  local lastFence = math.max(firstFence, clock)
  local block = format('|%s|%d', digits(firstFence), lastFence - firstFence)

  local lastRelease = position
  while position < n do
    local ids, holdMs = ARGV[run + 1], ARGV[run + 3]
    local rest = mayGrant and mostlyFree and ARGV[run] == 'acquire' and ARGV[run + 2] .. block
    for idEnd = ID_LENGTH, #ids, ID_LENGTH do
      position = position + 1
      local lock, id = KEYS[LOCKS + position], rest and sub(ids, idEnd - ID_LENGTH + 1, idEnd)
      local set = id and (lines == 0 or call('EXISTS', KEYS[LINES + position]) == 0)
        and not (backup and backup.mentions(lock)) and tryCall('SET', lock, id .. rest, 'NX', 'PX', holdMs)
      if not (set and set.ok) then
        leftCount = leftCount + 1
        left[leftCount] = position
      elseif backup then
        backup.add(lock, id, id .. rest, now + holdMs)
      end
    end
    run = run + RUN_SIZE
  end
  if leftCount == 0 then
    call('SET', counter, digits(lastFence))
    return block
  end
  --include contended.lua
  return runContended({
    locks = LOCKS, lines = LINES, size = n, left = left, lastRelease = lastRelease,
    now = now, micros = micros, backup = backup, mayGrant = mayGrant, pauseMs = pauseMs,
    block = block, firstFence = firstFence, lastFence = lastFence,
  }, addVerbs)
end
