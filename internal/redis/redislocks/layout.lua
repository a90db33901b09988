-- What the keys of a name hold.
--
-- A claim's record is its id and terms: ID|limit|ttl|channel|pid|host|label, and
-- with AtLeast also |k and its milliseconds.
--
-- The lock key holds one of:
--   RECORD|fence|spare   the only holder; with ~ in front, one that cannot renew
--   SHARED               several holders, which are in the line key
--   anything else        another library's lock
--
-- The line key is a sorted set. A member's first byte and its band of scores say
-- what it is. Times are the server's, in milliseconds.
--   f RECORD    a holder's fence, negated
--   l RECORD    a holder's limit
--   h RECORD    HOLD + a holder's expiry; e RECORD if it cannot renew
--   p RECORD    PLACE + when a waiter's place lapses
--   c CHANNEL   PLACE + until when all of one client's places last
--   t ID        TOMB + the end of a tombstone
--   g           TOMB + the end of a gap that is left for clients that poll
--   w RECORD    a waiter's arrival in microseconds, which is above ARRIVAL
local SHARED = '~shared'
local BAND, HOLD, PLACE, TOMB, ARRIVAL = 1e13, 1e13, 2e13, 3e13, '1e15'
local ID_LENGTH = 32
-- Where in ARGV a batch's runs of operations start, and the values in each: see batch.lua.
local FIRST_RUN, RUN_SIZE = 3, 5

-- An operation's outcome, numbered as in op.go. Plain success is nil.
local GRANTED, BUSY, GONE, FAILED, FOREIGN, PAUSED, NEEDS_LINE = 1, 2, 3, 4, 5, 6, 7

local call, tryCall = redis.call, redis.pcall
local sub, find, match, format = string.sub, string.find, string.match, string.format

-- Writes a large whole number. Lua would round it to 14 digits, '%.0f' is slow,
-- and '%d' may have 32 bits.
local function digits(number)
  local low = number % 1e8
  return string.format('%d%08d', (number - low) / 1e8, low)
end
