-- Adds a notice for nodes to find at their next heartbeat, and gives its number.
local number = redis.call('HINCRBY', settings, 'notices', 1)
redis.call('HSET', notices, number, ARGV[1])
redis.call('HDEL', notices, number - 1000)
return {setting('era'), number}
