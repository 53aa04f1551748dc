-- Changes a log. Gives the era and the log's new stamp, or why nothing changed.
local name, mode, leader, expected, token = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local key, leader_key = prefix .. 'log:' .. name, prefix .. 'leader:' .. name
local stamp = redis.call('HGET', stamps, name)

if setting('era') == '' then return {'', 'Valkey has just lost its data'} end
if leader ~= '' and (redis.call('GET', leader_key) ~= leader or not is_leased(leader)) then
  return {'', 'another node has taken the job over'}
end
if (mode == 'append' and stamp ~= expected) or (mode == 'seed' and stamp) then
  return {'', 'another node has written first'}
end

redis.call('HSET', settings, 'logs', token)
if mode == 'append' then
  token = string.match(stamp, '^[^:]*')
else
  redis.call('UNLINK', key)
end
if mode == 'remove' then
  redis.call('HDEL', stamps, name)
  return {setting('era'), ':0'}
end
for at = 6, #ARGV do redis.call('RPUSH', key, ARGV[at]) end
stamp = token .. ':' .. redis.call('LLEN', key)
redis.call('HSET', stamps, name, stamp)
redis.call('EXPIRE', leader_key, 30 * 86400)
return {setting('era'), stamp}
