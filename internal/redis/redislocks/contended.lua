-- The operations of a batch that batch.lua could not finish: those on a name that has a
-- holder or a line, and the rarer verbs. Needs layout.lua.
--include name.lua
--include verbs.lua

-- batch has:
--   size                      the number of operations
--   locks, lines              an operation's keys are KEYS[locks + position] and KEYS[lines + position]
--   left                      the positions of those to do here
--   lastRelease               those after this position that are not left were granted with the block
--   now, micros               the time in ms and in microseconds
--   backup                    from backup.lua, or false
--   mayGrant, pauseMs         whether anything may be granted, and the ms left of the backup's grace
--   block                     the fences from firstFence to lastFence, as a lock key has them
-- addVerbs, if given, returns the verbs to use, given the usual ones, the name and the batch.
--
-- Returns a list: the block, the time in ms, and for each operation whose outcome is not
-- plain success its position, its status and the verb's two values.
local function runContended(batch, addVerbs)
  local KEYS, ARGV, counter = KEYS, ARGV, KEYS[1]
  local left, block, lastFence = batch.left, batch.block, batch.lastFence

  local tookBlock, nextLeft = {}, #left
  for done = batch.size, batch.lastRelease + 1, -1 do
    if done == left[nextLeft] then
      nextLeft = nextLeft - 1
    else
      tookBlock[KEYS[batch.locks + done]] = true
    end
  end
  local fencesUsed, messages = next(tookBlock), {}

  -- Returns a grant's fence, its spare fences, and both as a lock key has them. A
  -- second grant of one name needs a fence above the block.
  function batch.takeFences(lock)
    fencesUsed = true
    if tookBlock[lock] then
      lastFence = lastFence + 1
      return lastFence, 0, '|' .. digits(lastFence) .. '|0'
    end
    tookBlock[lock] = true
    return batch.firstFence, batch.lastFence - batch.firstFence, block
  end

  -- Keeps later grants above a fence that was chosen elsewhere.
  function batch.reserveFences(upTo)
    lastFence, fencesUsed = math.max(lastFence, upTo), true
  end

  function batch.tell(channel, text)
    messages[channel] = (messages[channel] or '') .. text
  end

  local name = newName(batch.now, batch.backup)
  local verbs = newVerbs(name, batch)
  verbs = addVerbs and addVerbs(verbs, name, batch) or verbs

  local function perform(run, position, id)
    name.open(KEYS[batch.locks + position], KEYS[batch.lines + position])
    local status, first, second = verbs[ARGV[run]](id, id .. ARGV[run + 2], ARGV[run + 3], ARGV[run + 4])
    name.close()
    return status, first, second
  end

  local reply, size = { block, batch.now }, 2
  -- before is the number of operations in the runs before run.
  local run, before = FIRST_RUN, 0
  for _, position in ipairs(left) do
    while (position - before) * ID_LENGTH > #ARGV[run + 1] do
      before = before + #ARGV[run + 1] / ID_LENGTH
      run = run + RUN_SIZE
    end
    local id = sub(ARGV[run + 1], (position - before - 1) * ID_LENGTH + 1, (position - before) * ID_LENGTH)
    -- Scripts do not roll back, so one operation's error must not cost the others their replies.
    local ok, status, first, second = pcall(perform, run, position, id)
    if not ok then
      local failure = status.err or tostring(status)
      if find(failure, 'READONLY', 1, true) == 1 then
        return redis.error_reply(failure) -- the client must leave a demoted primary
      elseif find(failure, 'OOM ', 1, true) and ARGV[run] ~= 'acquire' then
        -- A full server must still let holders renew and leave. It refuses nothing
        -- once a script has made a write that needs no memory.
        tryCall('ZREM', name.line, '')
        ok, status, first, second = pcall(perform, run, position, id)
      end
      if not ok then
        status, first, second = FAILED, failure, 0
      end
    end
    if status then
      reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4], size = position, status, first or 0, second or 0, size + 4
    end
  end
  if fencesUsed then
    call('SET', counter, digits(lastFence))
  end
  -- A message is only a shortcut, and the user may have no right to publish.
  for channel, message in pairs(messages) do
    tryCall('PUBLISH', sub(counter, 1, (find(counter, '\255', 1, true))) .. channel, message)
  end
  return reply
end
