-- Takes or renews a lease, and gives what has changed since the node last looked. A lease of 0 leaves.
local id, member, lease, protocol, origin, secret, token, seen_roster, seen_logs, seen_notice, buckets = unpack(ARGV)
local version, confirmed, codes = unpack(ARGV, 12)

local function declaration(node)
  return string.match(redis.call('HGET', declared, node) or ':-1:', '^(.*):(-?%d+):(.*)$')
end

local function withdraw(node)
  for code in string.gmatch(PRESENT .. select(3, declaration(node)), '........') do
    redis.call('ZREM', interested, code .. node)
  end
  redis.call('HDEL', declared, node)
end

-- Stores the node's interests, unless it has sent later ones. Gives a token that changes whenever any that it
-- had been promised were found missing.
local function declare()
  local since, had = declaration(id)
  local is_lost = tonumber(had) < tonumber(confirmed) or not redis.call('ZSCORE', interested, PRESENT .. id)
  if is_lost or tonumber(had) < tonumber(version) then
    if is_lost then since = token end
    withdraw(id)
    for code in string.gmatch(PRESENT .. codes, '........') do redis.call('ZADD', interested, 0, code .. id) end
    redis.call('HSET', declared, id, since .. ':' .. version .. ':' .. codes)
  end
  return since
end

local function drop(ids)
  for _, gone in ipairs(ids) do
    redis.call('ZREM', leases, gone)
    redis.call('HDEL', members, gone)
    redis.call('HDEL', applied, gone)
    withdraw(gone)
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
  return {why, theirs, 0, 0, '', {}, '', {}, 0, {}, ''}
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
  last, unseen, declare(),
}
