-- Drops those of these pieces that no commit has taken.
for at = 2, #ARGV do
  local key = piece_key(ARGV[1], ARGV[at])
  if redis.call('TTL', key) > 0 then redis.call('UNLINK', key) end
end
return 0
