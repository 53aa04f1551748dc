-- Comes before every script. Times are Valkey's own, in milliseconds.
local prefix = KEYS[1]
local settings = prefix .. 'settings' -- protocol, origin, buckets, secret, era, born, roster, swept, logs, notices
local leases = prefix .. 'leases'     -- node id, by the time at which its lease ends
local members = prefix .. 'members'   -- node id to what it says of itself
local applied = prefix .. 'applied'   -- node id to the number of the last notice that it applied
local notices = prefix .. 'notices'   -- number to notice
local stamps = prefix .. 'stamps'     -- a log's name to "token:frames"
local writers = prefix .. 'writers'   -- the ids of nodes that have had writes in flight
local late = prefix .. 'late'         -- notices of dead nodes' writes, by the time at which each is due
local declared = prefix .. 'declared' -- node id to "token:version:codes" of the paths that it may hold something of
local interested = prefix .. 'interested' -- each such code, followed by its node's id
local PRESENT = '--------'            -- a code that every node in there has
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function setting(name)
  return redis.call('HGET', settings, name) or ''
end

local function is_leased(id)
  return tonumber(redis.call('ZSCORE', leases, id) or 0) > now
end

-- A full Valkey refuses only a script's first write, and never one that deletes.
local function run_even_if_full()
  redis.call('HDEL', settings, '')
end

local function add_notice(notice)
  local number = redis.call('HINCRBY', settings, 'notices', 1)
  redis.call('HSET', notices, number, notice)
  redis.call('HDEL', notices, number - 1000)
  return number
end

local function piece_key(log, hash)
  return prefix .. 'piece:' .. log .. ':' .. hash
end

