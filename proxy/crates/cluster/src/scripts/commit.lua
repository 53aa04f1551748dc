-- Changes a log, and takes the staged pieces that its new frames refer to. Gives the era and the log's new
-- stamp, or why nothing changed.
local name, mode, leader, expected, token, hashes, protocol = unpack(ARGV, 1, 7)
local key, leader_key, pieces = prefix .. 'log:' .. name, prefix .. 'leader:' .. name, prefix .. 'pieces:' .. name
local stamp = redis.call('HGET', stamps, name)
local evicted = 'Valkey has lost a part of the log; it must not evict keys, so set maxmemory-policy noeviction'

if setting('era') == '' then return {'', 'Valkey has just lost its data'} end
if leader ~= '' and (redis.call('GET', leader_key) ~= leader or not is_leased(leader)) then
  return {'', 'another node has taken the job over'}
end
if (mode == 'append' and stamp ~= expected) or (mode == 'seed' and stamp) then
  return {'', 'another node has written first'}
end
if mode == 'append' and redis.call('LLEN', key) ~= tonumber(string.match(stamp, '%d+$')) then return {'', evicted} end
local taken = {}
for hash in string.gmatch(hashes, '%x+') do
  if redis.call('EXISTS', piece_key(name, hash)) == 0 then return {'', evicted} end
  taken[hash] = true
end
-- Nodes that cannot read pieces are refused from the first one on.
if next(taken) and setting('protocol') ~= protocol then
  for _, member in ipairs(redis.call('HVALS', members)) do
    if cjson.decode(member).protocol ~= tonumber(protocol) then return {'', 'an older node has just joined'} end
  end
  redis.call('HSET', settings, 'protocol', protocol)
end

if mode == 'remove' then run_even_if_full() end
redis.call('HSET', settings, 'logs', token)
if mode == 'append' then
  token = string.match(stamp, '^[^:]*')
else
  for _, hash in ipairs(redis.call('SMEMBERS', pieces)) do
    if not taken[hash] then redis.call('UNLINK', piece_key(name, hash)) end
  end
  redis.call('UNLINK', key, pieces)
end
if mode == 'remove' then
  redis.call('HDEL', stamps, name)
  return {setting('era'), ':0'}
end
for hash in pairs(taken) do
  redis.call('PERSIST', piece_key(name, hash))
  redis.call('SADD', pieces, hash)
end
for at = 8, #ARGV do redis.call('RPUSH', key, ARGV[at]) end
stamp = token .. ':' .. redis.call('LLEN', key)
redis.call('HSET', stamps, name, stamp)
redis.call('EXPIRE', leader_key, 30 * 86400)
return {setting('era'), stamp}
