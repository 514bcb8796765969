-- The rule of internal/token and of apply in chain.go, for Redis. Each ARGV is one
-- call, whose steps name the next KEYS. wire.go lays out calls and replies, and
-- docs/redis.md the stored values.
--
-- Times are microseconds. Every number is a whole one below 2^53, and so exact.

local pack, unpack_, ceil, floor, min, max = struct.pack, struct.unpack, math.ceil, math.floor, math.min, math.max
local TAKE, EACH, PEEK, CHARGE, REFUND, RESET = 0, 1, 2, 3, 4, 5
local COUNT_REFUSED, SHADOW, BATCHED = 1, 2, 4

local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

-- muldiv returns the quotient and the remainder of a * b / c, for c below 2^45.
local function muldiv(a, b, c)
  local p = a * b
  if p < 2 ^ 52 then
    local r = p % c
    return (p - r) / c, r
  end
  local digit, rest = b % 128, a % c
  local q, r = muldiv(a, (b - digit) / 128, c)
  p = r * 128 + rest * digit
  r = p % c
  return q * 128 + (a - rest) / c * digit + (p - r) / c, r
end

local rates = {}
local function rate_of(text)
  local rate = rates[text]
  if not rate then
    local n, d, tick, burst = unpack_('<dddd', text)
    rate = { text = text, n = n, d = d, tick = tick, burst = burst }
    rates[text] = rate
  end
  return rate
end

-- span returns whole + part/d tokens as ticks and slack.
local function span(rate, whole, part)
  local n = rate.n
  local q, r = muldiv(whole, rate.d, n)
  r = r + part
  local up = ceil(r / n)
  return q + up, up * n - r
end

local function capped(rate, ticks, slack)
  local deepest = min(floor(3786912e9 / rate.tick), (span(rate, 1e15, 0))) -- 120 years
  if ticks > deepest then return deepest, 0 end
  return ticks, slack
end

local function convert(from, to, ticks, slack)
  if ticks <= 0 then return 0, 0 end
  local whole, part = muldiv(ticks, from.n, from.d)
  part = part - slack
  local q, r = muldiv(part % from.d, to.d, from.d)
  return capped(to, span(to, whole + floor(part / from.d), q + min(r, 1)))
end

-- down_to returns when a state has no more than tokens in use, and its ticks then.
local function down_to(full, slack, rate, tokens)
  local ticks, room = span(rate, tokens, 0)
  if slack < room then ticks = ticks - 1 end
  return full - ticks * rate.tick, ticks
end

-- handover returns when k's next rate takes over, and its state from then on.
local function handover(k)
  local at, ticks = down_to(k.full, k.slack, k.rate, k.next.burst)
  local rest, slack = convert(k.rate, k.next, ticks, k.slack)
  return at, at - at % k.next.tick + rest * k.next.tick, slack
end

-- ready returns when tokens are left in k.
local function ready(k, tokens)
  if not k.next then return (down_to(k.full, k.slack, k.rate, k.rate.burst - tokens)) end
  local at, full, slack = handover(k)
  return max(at, (down_to(full, slack, k.next, k.next.burst - tokens)))
end

-- load brings k up to date under limit. What was used stays used.
local function load(k, limit)
  local now, rate, full, slack = k.now, k.rate or limit, k.full, k.slack
  if k.next then
    local at, next_full, next_slack = handover(k)
    if at <= now then rate, full, slack = k.next, next_full, next_slack end
  end
  local ticks, next = ceil((full - now) / rate.tick), false
  if ticks <= 0 then ticks, slack = 0, 0 end
  if rate ~= limit then
    local faster = rate.n / (rate.d * rate.tick) > limit.n / (limit.d * limit.tick)
    if faster and ticks > 0 and down_to(full, slack, rate, limit.burst) > now then
      next = limit
    else
      ticks, slack = convert(rate, limit, ticks, slack)
      rate = limit
    end
  end
  local aligned = now - now % rate.tick + ticks * rate.tick
  if k.rate and (rate ~= k.rate or next ~= k.next or ticks > 0 and aligned ~= full) then k.dirty = true end
  k.full, k.slack, k.rate, k.next = aligned, slack, rate, next
end

local function take(k, tokens, wait, deep)
  local rate, now = k.rate, k.now
  local tick = rate.tick
  local start = now - now % tick
  if wait > 0 and tick > 1 and not k.next and k.full <= now + wait then k.full, k.slack = now + wait, 0 end
  local ticks, slack = span(rate, tokens, 0)
  ticks, slack = ticks + (k.full - start) / tick, slack + k.slack
  if slack >= rate.n then ticks, slack = ticks - 1, slack - rate.n end
  if deep or wait > 0 then ticks, slack = capped(rate, ticks, slack) end
  k.full, k.slack, k.dirty = start + ticks * tick, slack, true
end

local function give(k, tokens, taken_at)
  local rate, limit = k.rate, k.next or k.rate
  if rate.tick > 1 and taken_at < clock - k.now % rate.tick then return end
  local ticks, slack = span(rate, tokens, 0)
  slack = k.slack - slack
  if slack < 0 then ticks, slack = ticks - 1, slack + rate.n end
  k.full, k.slack, k.next, k.dirty = k.full - ticks * rate.tick, slack, false, true
  load(k, limit)
end

-- Loans are tokens that servers have drawn ahead. They are booked by the second in
-- which they were made, and written off when the next second ends.
local function settle(k, lent_at, lent, unspent)
  local second = floor(k.now / 1e6)
  if second ~= k.second then
    k.second, k.lent, k.lent_before = second, 0, second == k.second + 1 and k.lent or 0
  end
  local age = second - floor(lent_at / 1e6)
  if lent > 0 and (age == 0 or age == 1) then
    local book = age == 0 and 'lent' or 'lent_before'
    lent = min(lent, k[book])
    k[book], k.dirty = k[book] - lent, true
    give(k, min(unspent, lent), lent_at)
  end
  return k.lent + k.lent_before
end

-- lend draws up to want tokens ahead, if that leaves keep. It hands out half of
-- what the pool has left, so that the next server gets some too.
local function lend(k, want, pool, keep)
  want = min(want, ceil((pool - k.lent - k.lent_before) / 2))
  if want <= 0 or k.next or want + keep > k.rate.burst or ready(k, want + keep) > k.now then return 0 end
  take(k, want, 0)
  k.lent = k.lent + want
  return want
end

-- Read each key once. A clock that has stepped back by up to 5 s stands still
-- for the key; after a longer step the key moves to the new time.
local keys, list = {}, {}
for from = 1, #KEYS, 1000 do
  local values = redis.call('MGET', unpack(KEYS, from, min(from + 999, #KEYS)))
  for i = 1, #values do
    local name, value = KEYS[from + i - 1], values[i]
    if not keys[name] then
      local full, slack, at, second, lent, lent_before, rate, next = 0, 0, clock, 0, 0, 0, false, false
      if value and (#value == 80 or #value == 112) then
        full, slack, at, second, lent, lent_before, rate = unpack_('<ddddddc32', value)
        rate, next = rate_of(rate), #value == 112 and rate_of(value:sub(81))
      end
      local stepped = at - clock > 5e6
      if stepped then full, at = full - (at - clock), clock end
      local k = {
        name = name, full = full, slack = slack, rate = rate, next = next, now = at > clock and at or clock,
        second = second, lent = lent, lent_before = lent_before, dirty = stepped,
      }
      keys[name], list[#list + 1] = k, k
    end
  end
end

-- Decide the calls. Steps of a chain that have room wait in pending for its end.
local replies, first, found, pending = {}, 0, {}, {}
for c = 1, #ARGV do
  local call = ARGV[c]
  local op, count, pos = unpack_('<BH', call)
  local reached, waiting, refused = 0, 0, false
  while reached < count and not refused do
    reached = reached + 1
    local k = keys[KEYS[first + reached]]
    local text, flags, cost, reserve, hold
    text, flags, cost, reserve, hold, pos = unpack_('<c32Bddd', call, pos)
    local limit, now = rate_of(text), k.now
    local open = limit.burst > 0
    if open then load(k, limit) end

    local lent, want, pool, keep = 0, 0, 0, 0
    if flags >= BATCHED then
      local lent_at, loan, unspent
      lent_at, loan, unspent, want, pool, keep, pos = unpack_('<dddddd', call, pos)
      if open then lent = settle(k, lent_at, loan, unspent) end
    end
    local full, slack, old = k.full, k.slack, open and k.next and k.rate.text or ''

    local room, wait = true, 0
    if op <= PEEK then
      if cost > 0 then
        room = cost + reserve <= limit.burst
        if room then
          wait = max(ready(k, cost + reserve - lent) - now, 0)
          room = wait == 0 or wait + now - clock <= hold
        end
      end
      refused = not room and op ~= EACH and flags % BATCHED < SHADOW
    elseif op == REFUND then
      local taken_at, left_full, left_slack
      taken_at, left_full, left_slack, pos = unpack_('<ddd', call, pos)
      local deeper = full > left_full or full == left_full and slack < left_slack
      if open and not (deeper and ready(k, 0) > now) then give(k, cost, taken_at) end
    elseif open and op == CHARGE then
      take(k, cost, 0, true)
    elseif open and op == RESET then
      k.full, k.slack, k.rate, k.next, k.dirty = now - now % limit.tick, 0, limit, false, true
    end

    local loan = 0
    if room and open and op <= EACH then
      if op == EACH or reached == count or flags % SHADOW == COUNT_REFUSED then
        take(k, cost, wait)
      else
        pending[waiting + 1], pending[waiting + 2], pending[waiting + 3], waiting = k, cost, wait, waiting + 3
        keep = keep + cost
      end
      if want > 0 and wait == 0 then loan = lend(k, want, pool, keep) end
    end
    found[reached] = pack('<BBddddddc0', room and 1 or 0, #old, now, now - clock, full, slack, lent, loan, old)
  end
  if not refused then
    for i = 1, waiting, 3 do take(pending[i], pending[i + 1], pending[i + 2]) end
  end
  replies[c], first = reached == 1 and found[1] or table.concat(found, '', 1, reached), first + count
end

-- Write each changed key once. It expires a second after it is full again.
for i = 1, #list do
  local k = list[i]
  if k.dirty then
    local value, full = pack('<ddddddc32', k.full, k.slack, k.now, k.second, k.lent, k.lent_before, k.rate.text), k.full
    if k.next then value, full = value .. k.next.text, ready(k, k.next.burst) end
    redis.call('SET', k.name, value, 'PX', string.format('%d', ceil(max(full - clock, 0) / 1000) + 1000))
  end
end
return replies
