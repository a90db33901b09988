-- The life cycle of a segment. Every script asks this table before it changes anything.
--
-- allows: the kinds of work that may be done at that stage
--   trade  buy, move an order, expire holds, change or transfer stock
--   read   report, and deliver the log to the database and to consumers
--   fill   write the contents that the segment is being given
-- next: the stages that may follow
--
-- "trade" does not mean that purchases are accepted: only an open sale accepts
-- them. The others still replay keys, and take payments and refunds.
local LIFE_CYCLE = {
  absent = { allows = '', next = 'loading' },
  -- Being created, upgraded, or brought up to date from the database. A hold may be
  -- paid there and still held here, so not even expiry runs.
  loading = { allows = 'fill', next = 'loading open paused halted ended absent' },
  open = { allows = 'trade read', next = 'loading open paused halted ended sealed' },
  paused = { allows = 'trade read', next = 'loading open paused halted ended sealed' },
  -- Orders may have been lost, and nothing can say which. An operator decides.
  halted = { allows = 'trade read', next = 'loading open paused halted ended sealed' },
  ended = { allows = 'trade read', next = 'loading ended sealed' },
  -- Held still while a deletion checks that it would lose nothing. If it would, the
  -- segment goes back to the stage that it came from.
  sealed = { allows = 'read', next = 'loading open paused halted ended sealed deleted discarded absent' },
  -- Gone but for the keys, which stay until the database knows.
  deleted = { allows = 'read', next = 'loading absent' },
  discarded = { allows = 'read', next = 'loading absent' },
}

-- A stage of format 1 is not in the table. Like an absent segment, it can only be loaded.
local function rulesOf(stage) return LIFE_CYCLE[stage] or LIFE_CYCLE.absent end

local function allows(stage, work) return string.find(rulesOf(stage).allows, work, 1, true) ~= nil end

local function mayBecome(stage, nextStage) return string.find(rulesOf(stage).next, nextStage, 1, true) ~= nil end
