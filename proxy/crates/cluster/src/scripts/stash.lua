-- Keeps bytes that can be made again, for a week from their last use. Without bytes it gives them.
local key, bytes, week = prefix .. 'stash:' .. ARGV[1], ARGV[2], 7 * 86400
if bytes then
  redis.call('SET', key, bytes, 'EX', week)
  return false
end
redis.call('EXPIRE', key, week)
return redis.call('GET', key)
