-- Gives the era and a log's stamp, which is empty if there is no such log.
return {setting('era'), redis.call('HGET', stamps, ARGV[1]) or ''}
