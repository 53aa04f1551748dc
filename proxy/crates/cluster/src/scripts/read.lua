-- Gives the era, a log's stamp, and its frames: only the new ones if it has merely grown since a stamp.
local stamp = redis.call('HGET', stamps, ARGV[1]) or ''
local token, count = string.match(ARGV[2], '^(.*):(%d+)$')
local now_token, now_count = string.match(stamp, '^(.*):(%d+)$')
local from = token and token == now_token and tonumber(count) <= tonumber(now_count) and tonumber(count) or 0
return {setting('era'), stamp, from, redis.call('LRANGE', prefix .. 'log:' .. ARGV[1], from, -1)}
