-- Records the notice of a write that a node is about to send to the origin, or without one forgets it.
local id, token, notice = unpack(ARGV)
run_even_if_full()
if notice then
  redis.call('SADD', writers, id)
  return redis.call('HSET', prefix .. 'writing:' .. id, token, notice)
end
return redis.call('HDEL', prefix .. 'writing:' .. id, token)
