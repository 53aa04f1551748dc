-- Takes or renews a lease, and gives what has changed since the node last looked. A lease of 0 leaves.
local id, member, lease, protocol, origin, secret, token, seen_roster, seen_logs, seen_notice, buckets, version, codes =
  unpack(ARGV)

-- Puts a node's interests in the place of those that it had, and gives the version of those.
local function declare(node, now_version, now_codes)
  local had, had_codes = string.match(redis.call('HGET', declared, node) or '0:', '^(%d+):(.*)$')
  if had ~= now_version then
    for code in string.gmatch(had_codes, '........') do redis.call('ZREM', interested, code .. node) end
    for code in string.gmatch(now_codes, '........') do redis.call('ZADD', interested, 0, code .. node) end
    redis.call('HSET', declared, node, now_version .. ':' .. now_codes)
  end
  return tonumber(had)
end

local function drop(ids)
  for _, gone in ipairs(ids) do
    redis.call('ZREM', leases, gone)
    redis.call('HDEL', members, gone)
    redis.call('HDEL', applied, gone)
    declare(gone, '0', '')
    redis.call('HDEL', declared, gone)
    redis.call('HSET', settings, 'roster', token)
  end
end

-- A dead node's writes may commit at any time soon, so each is announced now and twice more.
local function announce_lost_writes()
  if setting('swept') ~= setting('roster') then
    redis.call('HSET', settings, 'swept', setting('roster'))
    for _, writer in ipairs(redis.call('SMEMBERS', writers)) do
      if not is_leased(writer) then
        for _, notice in ipairs(redis.call('HVALS', prefix .. 'writing:' .. writer)) do
          for round, delay in ipairs({0, 5000, 30000}) do redis.call('ZADD', late, now + delay, round .. notice) end
        end
        redis.call('UNLINK', prefix .. 'writing:' .. writer)
        redis.call('SREM', writers, writer)
      end
    end
  end
  for _, due in ipairs(redis.call('ZRANGEBYSCORE', late, '-inf', now)) do
    add_notice(string.sub(due, 2))
    redis.call('ZREM', late, due)
  end
end

local function refuse(why, theirs)
  return {why, theirs, 0, 0, '', {}, '', {}, 0, {}, 0}
end

run_even_if_full()
if setting('protocol') == '' then
  redis.call('HSET', settings, 'protocol', 1, 'origin', origin)
end
if setting('protocol') ~= '1' and setting('protocol') ~= protocol then return refuse('protocol', setting('protocol')) end
if setting('origin') ~= origin then return refuse('origin', setting('origin')) end
if setting('era') == '' then
  redis.call('HSET', settings, 'era', token, 'born', now, 'notices', 0)
end
drop(redis.call('ZRANGEBYSCORE', leases, '-inf', now))
if setting('secret') ~= secret then
  if redis.call('ZCARD', leases) > 0 then return refuse('secret', '') end
  redis.call('HSET', settings, 'secret', secret)
end
if setting('buckets') ~= buckets then
  if redis.call('ZCARD', leases) > 0 then return refuse('buckets', setting('buckets')) end
  redis.call('HSET', settings, 'buckets', buckets)
end
-- The first release would take those buckets for the origin's.
if buckets ~= '' then redis.call('HSET', settings, 'protocol', protocol) end
if lease == '0' then
  drop({id})
  return refuse('left', '')
end

announce_lost_writes()
local last = tonumber(setting('notices'))
local joined = redis.call('ZADD', leases, now + lease, id)
local unseen = {}
if joined == 1 then
  redis.call('HSET', members, id, member)
  redis.call('HSET', settings, 'roster', token)
else
  redis.call('HSET', applied, id, seen_notice)
  for number = tonumber(seen_notice) + 1, last do
    -- An empty notice makes the node distrust all that it holds, so it stands in for those that are gone.
    unseen[#unseen + 1] = redis.call('HGET', notices, number) or ''
    if unseen[#unseen] == '' then break end
  end
end
local roster, logs = setting('roster'), setting('logs')
return {
  '', setting('era'), joined, now - tonumber(setting('born')),
  roster, roster ~= seen_roster and redis.call('HVALS', members) or {},
  logs, logs ~= seen_logs and redis.call('HGETALL', stamps) or {},
  last, unseen, declare(id, version, codes),
}
