-- Every operation of the store, each as one atomic step. ARGV[1] names it.
--
-- A key is a kind and a place: `tenant SEP user SEP id`. No part holds a control character, so
-- places sort as keys do.
--
--   record:KIND SEP PLACE   a string: 16 hex digits of version, then the value
--   log:KIND SEP PLACE      a list
--   kind:KIND               the places of that kind's records, for listing
--   keys                    every `PLACE SEP KIND`, for forgetting
--   expiries                the same, of records that expire, by time, to keep the indexes clean
local PREFIX, SEP = 'copilot-kit:', '\1'
local ALL, EXPIRIES = PREFIX .. 'keys', PREFIX .. 'expiries'
local SUMMARY = 'summary'

local function record_key(kind, place)
  if kind ~= SUMMARY then return PREFIX .. 'record:' .. kind .. SEP .. place end
  local tenant, user = string.match(place, '^([^\1]*)\1([^\1]*)\1')
  return 'copilot:memory:' .. (tenant == '' and user or tenant .. SEP .. user)
end

local function log_key(kind, place) return PREFIX .. 'log:' .. kind .. SEP .. place end
local function split(member) return string.match(member, '^(.*)\1([^\1]*)$') end

-- A summary is plain text that other programs write too, so its version is its hash.
local function version_of(kind, place)
  if kind ~= SUMMARY then return redis.call('GETRANGE', record_key(kind, place), 0, 15) end
  local text = redis.call('GET', record_key(kind, place))
  return text and string.sub(redis.sha1hex(text), 1, 16) or ''
end

-- Adds a record's place, version, value and time to live to `found`, if it exists.
local function fetch(found, kind, place)
  local key = record_key(kind, place)
  local value = redis.call('GET', key)
  if not value then return found end
  if kind == SUMMARY then
    found[#found + 1] = { place, version_of(kind, place), value, redis.call('PTTL', key) }
  else
    found[#found + 1] = { place, string.sub(value, 1, 16), string.sub(value, 17), 0 }
  end
  return found
end

local function remove_record(kind, place)
  redis.call('DEL', record_key(kind, place))
  redis.call('ZREM', PREFIX .. 'kind:' .. kind, place)
  redis.call('ZREM', EXPIRIES, place .. SEP .. kind)
  if redis.call('EXISTS', log_key(kind, place)) == 0 then
    redis.call('ZREM', ALL, place .. SEP .. kind)
  end
end

local function delete(kind, place)
  redis.call('DEL', log_key(kind, place))
  remove_record(kind, place)
end

local function sweep(now)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, 0, now, 'LIMIT', 0, 32)) do
    local place, kind = split(member)
    local left = redis.call('PTTL', record_key(kind, place))
    if left == -2 then
      remove_record(kind, place)
    elseif left == -1 then
      redis.call('ZREM', EXPIRIES, member)
    else
      redis.call('ZADD', EXPIRIES, now + left + 1, member)
    end
  end
end

local function put(kind, place, value, ttl, now)
  if ttl == '0' then return remove_record(kind, place) end
  if ttl == '' then
    redis.call('SET', record_key(kind, place), value)
    redis.call('ZREM', EXPIRIES, place .. SEP .. kind)
  else
    redis.call('SET', record_key(kind, place), value, 'PX', ttl)
    redis.call('ZADD', EXPIRIES, now + ttl, place .. SEP .. kind)
  end
  redis.call('ZADD', PREFIX .. 'kind:' .. kind, 0, place)
  redis.call('ZADD', ALL, 0, place .. SEP .. kind)
end

local operations = {}

function operations.get() return fetch({}, ARGV[2], ARGV[3]) end

function operations.list()
  local kind, after, last, limit, found = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]), {}
  while #found < limit do
    local wanted = math.min(limit - #found, 1000)
    local places = redis.call('ZRANGEBYLEX', PREFIX .. 'kind:' .. kind, '(' .. after, last, 'LIMIT', 0, wanted)
    for _, place in ipairs(places) do fetch(found, kind, place) end
    if #places < wanted then break end
    after = places[#places]
  end
  return found
end

function operations.read() return redis.call('LRANGE', log_key(ARGV[2], ARGV[3]), ARGV[4], ARGV[5]) end

-- Five arguments for each step: verb, kind, place, value, time to live. Expectations come first.
function operations.apply()
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  for at = 2, #ARGV, 5 do
    local verb, kind, place, value, ttl = unpack(ARGV, at, at + 4)
    if verb == 'expect' then
      if version_of(kind, place) ~= value then return 0 end
    elseif verb == 'put' then
      put(kind, place, value, ttl, now)
    elseif verb == 'append' then
      redis.call('RPUSH', log_key(kind, place), value)
      redis.call('ZADD', ALL, 0, place .. SEP .. kind)
    else
      delete(kind, place)
    end
  end
  sweep(now)
  return 1
end

function operations.forget()
  for _, member in ipairs(redis.call('ZRANGEBYLEX', ALL, '[' .. ARGV[2], ARGV[3])) do
    local place, kind = split(member)
    delete(kind, place)
  end
  -- A summary that another program wrote is in no index.
  return redis.call('DEL', record_key(SUMMARY, ARGV[2]))
end

return operations[ARGV[1]]()
