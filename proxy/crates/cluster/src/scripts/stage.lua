-- Stores a piece of a log, which lasts for an hour unless a commit takes it. Without bytes it only looks.
local key, bytes = piece_key(ARGV[1], ARGV[2]), ARGV[3]
if redis.call('EXISTS', key) == 1 then return 1 end
if not bytes then return 0 end
redis.call('SET', key, bytes, 'EX', 3600)
return 1
