-- A batch in which the first operations each make a write before, and the last acquires
-- each make a read after. A stamp is the fence of the latest holder that reached
-- the data; package fence explains it.
--
-- KEYS: those of batch.lua; the writes' stamps; the writes' keys; the reads' stamps; the
--   keys of the reads that have one, which are the last.
-- ARGV: those of batch.lua; the ms to keep a stamp; for each write its terms and its
--   value; then the numbers of reads, of reads with a key and of writes, the last negated
--   if the writes are all or none. The terms are '|FENCE|LAST MODE': the grant's fence,
--   the highest that it has used, and 'keep' or 'clear' for the key's expiry, a new
--   one in ms, or 'del'.
-- Reply: a list. The reads' stamps and then their keys, as they were found: 0 for a key
--   that is no string, and nil for none. Then the reply of batch.lua. Then three values for
--   each write that was not made: its position, and 'refused' with the stamp ('' if
--   the lock was lost) or 'failed' with the error.
--include layout.lua
--include commonkeys.lua
--include holder.lua
--include batch.lua

-- Checks each write and, with store set, makes those that pass. locks is what their lock
-- keys hold. Their keys come after KEYS[keysBefore], and their arguments after ARGV[argsBefore].
-- Returns those that were not made, or nil.
local function writeAll(locks, keysBefore, argsBefore, store, stopAtFirst)
  local KEYS, ARGV, tryCall, sub, writes = KEYS, ARGV, redis.pcall, string.sub, #locks
  local stamps = redis.call('EXISTS', unpack(KEYS, keysBefore + 1, keysBefore + writes)) > 0
    and redis.call('MGET', unpack(KEYS, keysBefore + 1, keysBefore + writes))
  local run, ids, idEnd = FIRST_RUN - RUN_SIZE, '', 0
  local unmade, terms, fence, last, mode
  for write = 1, writes do
    if idEnd == #ids then
      run = run + RUN_SIZE
      ids, idEnd = ARGV[run + 1], 0
    end
    idEnd = idEnd + ID_LENGTH
    if terms ~= ARGV[argsBefore + 2 * write - 1] then
      terms = ARGV[argsBefore + 2 * write - 1]
      fence, last, mode = string.match(terms, '^(|%d+|)(%d+) (.*)')
    end
    local id, lock = sub(ids, idEnd - ID_LENGTH + 1, idEnd), KEYS[commonKeys + write]
    local key, value, stamp = KEYS[keysBefore + writes + write], ARGV[argsBefore + 2 * write], stamps and stamps[write]
    local why, detail, reply
    -- The read has raised a stamp that was there. A lower one is an earlier holder's
    -- that came since, and may have written.
    if stamp and not (string.find(stamp, '^%d+$') and stamp + 0 <= last + 0 and stamp + 0 >= sub(fence, 2, -2) + 0) then
      why, detail = 'refused', stamp
    elseif not isHolder(locks[write], id, fence, lock, backupKey or lock) then
      why, detail = 'refused', ''
    elseif store and mode == 'keep' then
      -- A key that has expired since the read must not come back, and stay for ever.
      reply = tryCall('SET', key, value, 'XX', 'KEEPTTL')
    elseif store and mode == 'clear' then
      reply = tryCall('SET', key, value)
    elseif store and mode == 'del' then
      reply = tryCall('DEL', key)
      reply = type(reply) == 'table' and reply
    elseif store then
      reply = tryCall('SET', key, value, 'PX', mode)
    end
    if reply and reply.err then
      why, detail = 'failed', reply.err
    end
    if why then
      unmade = unmade or {}
      local size = #unmade
      unmade[size + 1], unmade[size + 2], unmade[size + 3] = write, why, detail
      if stopAtFirst then
        break
      end
    end
  end
  return unmade
end

-- Makes the reads, which are the last of size operations, and raises the stamps that
-- exist. reply is that of batch.lua. Returns the stamps, and then the values.
local function readAll(reply, size, reads, readKeys, retentionMs)
  local KEYS, call = KEYS, redis.call
  -- fences has, by read, false for no grant or a fence other than the block's.
  local block, fences, keys, keysBefore = reply, nil, KEYS, #KEYS - reads - readKeys
  if type(reply) == 'table' then
    local granted = reads
    block, fences, keys = reply[1], {}, { unpack(KEYS, keysBefore + 1) }
    keysBefore = 0
    for at = 3, #reply, 4 do
      local read = reply[at] - (size - reads)
      fences[read] = reply[at + 1] == GRANTED and reply[at + 2]
      if read > 0 and not fences[read] then
        -- A value may be large, so a claim that must wait reads the counter in its place.
        keys[read], granted = KEYS[1], granted - 1
        keys[read > reads - readKeys and read + readKeys or read] = KEYS[1]
      end
    end
    if granted == 0 then
      return {}
    end
  end
  local found = call('MGET', unpack(keys, keysBefore + 1, keysBefore + reads + readKeys))
  local blockFence
  for read = 1, reads do
    local stamp, ownFence = found[read], fences and fences[read]
    if stamp and ownFence ~= false then
      blockFence = blockFence or string.match(block, '%d+')
      local fence = ownFence and digits(ownFence) or blockFence
      if string.find(stamp, '^%d+$') and stamp + 0 <= fence + 0 then
        call('SET', keys[keysBefore + read], fence, 'PX', retentionMs)
      end
    end
  end
  -- MGET takes a key of another type for a missing one, which the write would replace.
  for at = reads + 1, reads + readKeys do
    if not found[at] and call('EXISTS', keys[keysBefore + at]) == 1 then
      found[at] = 0
    end
  end
  return found
end

local counts = #ARGV - 2
local reads, readKeys, writes = ARGV[counts] + 0, ARGV[counts + 1] + 0, ARGV[counts + 2] + 0
local allOrNone = writes < 0
writes = allOrNone and -writes or writes
local batchKeys, retentionAt = #KEYS - reads - readKeys - 2 * writes, counts - 1 - 2 * writes

local locks = writes > 0 and call('MGET', unpack(KEYS, commonKeys + 1, commonKeys + writes))
local unmade = allOrNone and writeAll(locks, batchKeys, retentionAt, false, true)
  or locks and writeAll(locks, batchKeys, retentionAt, true, allOrNone)
local reply = runBatch(nil, nil, batchKeys, locks)
if type(reply) == 'table' and reply.err then
  return reply
end
local answer = reads > 0 and readAll(reply, (batchKeys - commonKeys) / 2, reads, readKeys, ARGV[retentionAt]) or {}
for at = #answer + 1, reads + readKeys do
  answer[at] = false
end
answer[reads + readKeys + 1] = reply
for i = 1, unmade and #unmade or 0 do
  answer[reads + readKeys + 1 + i] = unmade[i]
end
return answer
