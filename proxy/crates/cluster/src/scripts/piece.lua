-- Gives a piece of a log.
return redis.call('GET', piece_key(ARGV[1], ARGV[2]))
