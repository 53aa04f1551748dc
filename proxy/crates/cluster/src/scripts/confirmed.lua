-- Whether each of these nodes has applied a notice, or has lost its lease.
if setting('era') ~= ARGV[1] then return 0 end
for at = 3, #ARGV do
  if is_leased(ARGV[at]) and tonumber(redis.call('HGET', applied, ARGV[at]) or -1) < tonumber(ARGV[2]) then
    return 0
  end
end
return 1
