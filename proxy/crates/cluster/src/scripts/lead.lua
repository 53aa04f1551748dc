-- Gives the node that leads a log. The caller becomes that node if no other with a lease is.
local key, id = prefix .. 'leader:' .. ARGV[1], ARGV[2]
local leader = redis.call('GET', key)
if leader and redis.call('HEXISTS', members, leader) == 1 then return leader end
if not is_leased(id) then return '' end
run_even_if_full()
redis.call('SET', key, id, 'EX', 30 * 86400)
return id
