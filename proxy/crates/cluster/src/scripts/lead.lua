-- Gives the node that leads a log. If no member does, the deputy takes a stored log over, and the caller any other.
local name, id, deputy = unpack(ARGV)
local key = prefix .. 'leader:' .. name
local leader = redis.call('GET', key)
if leader and redis.call('HEXISTS', members, leader) == 1 then return leader end
if not is_leased(id) then return '' end
if redis.call('HEXISTS', stamps, name) == 1 and is_leased(deputy) then id = deputy end
run_even_if_full()
redis.call('SET', key, id, 'EX', 30 * 86400)
return id
