-- The rule of internal/rule and of engine.Decide, for Redis. Each ARGV is one
-- call, whose steps name the next KEYS. wire.go lays out calls and replies, and
-- docs/redis.md the stored values.
--
-- Times are microseconds. Every number is a whole one below 2^53, and so exact.

local pack, unpack_, floor, min, max = struct.pack, struct.unpack, math.floor, math.min, math.max
local KEYS, ARGV, call = KEYS, ARGV, redis.call
local TAKE, EACH, PEEK, CHARGE, REFUND, RESET = 0, 1, 2, 3, 4, 5
local COUNT_REFUSED, SHADOW, STOPPED, BATCHED = 1, 2, 4, 8 -- bits; flags % BIT keeps those below BIT
local HORIZON = 5e6
local BASE, LOANS, RATE = 56, 24, 32 -- the sizes of a stored value's parts

local time = call('TIME')
local clock = time[1] * 1e6 + time[2]

-- The key at hand, in variables because a table for each key would double the cost.
-- later is a limit that takes over from rate once the excess over it has drained.
local now, full, slack, rate, later, changed
local second, lent, lent_before -- its loans; see settle

local rates = {}
local function rate_of(text)
  local n, d, tick, burst = unpack_('<dddd', text)
  rates[text] = { text = text, n = n, d = d, tick = tick, burst = burst }
  return rates[text]
end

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

-- span returns whole + part/d tokens as ticks and slack.
local function span(r, whole, part)
  local n = r.n
  local q, rest = muldiv(whole, r.d, n)
  local s = -(rest + part) % n
  return q + (rest + part + s) / n, s
end

local function capped(r, ticks, s)
  local deepest = min(floor(3786912e9 / r.tick), (span(r, 1e15, 0))) -- 120 years
  if ticks > deepest then return deepest, 0 end
  return ticks, s
end

-- convert returns ticks and slack of one rate as those of another.
local function convert(from, ticks, s, to)
  if ticks <= 0 then return 0, 0 end
  local whole, part = muldiv(ticks, from.n, from.d)
  part = part - s
  local q, r = muldiv(part % from.d, to.d, from.d)
  return capped(to, span(to, whole + floor(part / from.d), q + min(r, 1)))
end

-- converted returns the full time and slack, under to and as of at, of ticks of rate.
local function converted(ticks, to, at)
  local t, s = convert(rate, ticks, slack, to)
  return at - at % to.tick + max(t, 0) * to.tick, s
end

-- down_to returns when a state has no more than tokens in use, and its ticks then.
local function down_to(f, s, r, tokens)
  local ticks, room = span(r, tokens, 0)
  if s < room then ticks = ticks - 1 end
  return f - ticks * r.tick, ticks
end

-- handover returns when later takes over, and the full time and slack from then on.
local function handover()
  local at, ticks = down_to(full, slack, rate, later.burst)
  return at, converted(ticks, later, at)
end

-- ready returns when tokens are left.
local function ready(tokens)
  if not later then return (down_to(full, slack, rate, rate.burst - tokens)) end
  local at, f, s = handover()
  return max(at, (down_to(f, s, later, later.burst - tokens)))
end

-- load brings the key up to date under limit. What was used stays used.
local function load(limit)
  local old_rate, old_later = rate, later
  if later then
    local at, f, s = handover()
    if at <= now then rate, full, slack = later, f, s end
    later = false
  end
  local tick = rate.tick
  local start, left = now - now % tick, full - now
  if left <= 0 then
    full, slack = start, 0
  elseif full % tick ~= 0 then -- the clock has stepped
    full, changed = start + left + -left % tick, true
  end
  if rate ~= limit then
    local q, r = muldiv(rate.n, limit.d * limit.tick, rate.d * tick)
    local faster = q > limit.n or q == limit.n and r > 0
    if faster and down_to(full, slack, rate, limit.burst) > now then
      later = limit
    else
      full, slack = converted((full - start) / tick, limit, now)
      rate = limit
    end
  end
  if rate ~= old_rate or later ~= old_later then changed = true end
end

-- take returns how many tokens it used, with those of the windows that the call passes over.
local function take(tokens, wait, deep)
  local tick, taken = rate.tick, tokens
  if wait > 0 and tick > 1 and not later and full <= now + wait then
    taken = tokens + (now + wait - full) / tick * rate.n + slack
    full, slack = now + wait, 0
  end
  local ticks, s = span(rate, tokens, 0)
  full, slack, changed = full + ticks * tick, slack + s, true
  if slack >= rate.n then full, slack = full - tick, slack - rate.n end
  if deep or wait > 0 then
    local start = now - now % tick
    ticks, slack = capped(rate, (full - start) / tick, slack)
    full = start + ticks * tick
  end
  return taken
end

-- behind returns f(...) as it would be once tokens are taken, and changes nothing.
local function behind(tokens, f, ...)
  local old_full, old_slack, old_changed = full, slack, changed
  take(tokens, 0, true)
  local result = f(...)
  full, slack, changed = old_full, old_slack, old_changed
  return result
end

-- give returns tokens, as far as a receipt allows; see rule.Receipt.
local function give(tokens, from, ends, ends_slack)
  if now < from or now >= ends then return end
  local limit, ticks, s = later or rate, span(rate, tokens, 0)
  if limit.tick == 1 and ends < 9e15 then
    local still, still_slack = ends - now, ends_slack
    if later then still, still_slack = convert(limit, still, still_slack, rate) end
    if ticks > still or ticks == still and s < still_slack then ticks, s = still, still_slack end
  end
  full, slack, later, changed = full - ticks * rate.tick, slack - s, false, true
  if slack < 0 then full, slack = full + rate.tick, slack + rate.n end
  load(limit)
end

-- Loans are tokens that servers have drawn ahead. They are booked by the second in
-- which they were made, and written off when the next second ends.
local function settle(made_at, tokens, unspent)
  local this = floor(now / 1e6)
  if this ~= second then second, lent, lent_before = this, 0, this == second + 1 and lent or 0 end
  local age = this - floor(made_at / 1e6)
  tokens = min(tokens, age == 0 and lent or age == 1 and lent_before or 0)
  if tokens > 0 then
    if age == 0 then lent = lent - tokens else lent_before = lent_before - tokens end
    changed = true
    local tick = (later or rate).tick
    give(min(unspent, tokens), 0, tick > 1 and made_at - made_at % tick + tick or math.huge, 0)
  end
  return lent + lent_before
end

-- stored returns the value to store for the key, and its life in seconds: until a
-- second after it is full, or a little more.
local function stored()
  local value, ends = pack('<dddc32', full, slack, now, rate.text), full
  if lent + lent_before > 0 then value = value .. pack('<ddd', second, lent, lent_before) end
  if later then value, ends = value .. later.text, ready(later.burst) end
  ends = ends > clock and ends - clock or 0
  return value, (ends + -ends % 1e6) / 1e6 + 1
end

-- Each key is read once and written once. Meanwhile values holds it, at the
-- place where KEYS first names it, and lives holds its life if it has changed.
local values, lives, place_of = call('MGET', unpack(KEYS)), {}, {}

local replies, found, pending, k = {}, {}, {}, 0
for c = 1, #ARGV do
  local arg, pos, reached, waiting, stopped, backlog = ARGV[c], 1, 0, 0, false, nil
  repeat
    local op, flags, more, text, cost, reserve, hold, ahead
    op, flags, more, text, cost, reserve, hold, ahead, pos = unpack_('<BBHc32dddd', arg, pos)
    if flags % BATCHED >= STOPPED then stopped = true end
    k, reached = k + 1, reached + 1
    local name, limit = KEYS[k], rates[text] or rate_of(text)
    local place = place_of[name]
    if not place then place, place_of[name] = k, k end

    local value = values[place]
    local extra = value and #value - BASE
    now, full, slack, rate, later, changed, second, lent, lent_before = clock, 0, 0, limit, false, false, 0, 0, 0
    if extra == 0 or extra == LOANS or extra == RATE or extra == LOANS + RATE then
      local at
      full, slack, at, text = unpack_('<dddc32', value)
      rate = rates[text] or rate_of(text)
      if extra % RATE == LOANS then second, lent, lent_before = unpack_('<ddd', value, BASE + 1) end
      if extra >= RATE then later = rates[value:sub(-RATE)] or rate_of(value:sub(-RATE)) end
      -- A clock that has stepped back by up to 5 s stands still for the key.
      -- After a longer step the key moves to the new time.
      if at - clock > 5e6 then full, changed = full - (at - clock), true elseif at > clock then now = at end
    end
    local open = limit.burst > 0
    if open then load(limit) end

    local owed, want, pool, keep = 0, 0, 0, 0
    if flags >= BATCHED then
      local made_at, tokens, unspent
      made_at, tokens, unspent, want, pool, keep, pos = unpack_('<dddddd', arg, pos)
      if open then owed = settle(made_at, tokens, unspent) end
    end
    local found_full, found_slack, found_old = full, slack, open and later and rate.text

    local room, wait, queued, shadow = true, 0, false, flags % STOPPED >= SHADOW
    if op <= PEEK then
      if backlog then ahead = ahead + (backlog[place] or 0) end
      if cost > 0 then
        room = cost + reserve <= limit.burst
        local need = cost + reserve + ahead - owed
        if room then wait = (need > limit.burst and behind(need - limit.burst, ready, limit.burst) or ready(need)) - now end
        if wait > 0 then
          room = wait + now - clock <= hold
          queued = room and not shadow and (ahead > 0 or wait + now - clock > HORIZON or reserve > 0 and limit.tick > 1)
        else
          wait = 0
        end
      end
      if queued and op == EACH then
        backlog = backlog or {}
        backlog[place] = (backlog[place] or 0) + behind(ahead, take, cost, wait)
      end
    elseif op == REFUND then
      local from, ends, ends_slack
      from, ends, ends_slack, pos = unpack_('<ddd', arg, pos)
      if open then give(cost, from, ends, ends_slack) end
    elseif open and op == CHARGE then
      take(cost, 0, true)
    elseif open and op == RESET then
      full, slack, rate, later, changed = now - now % limit.tick, 0, limit, false, true
      take(cost, 0, true)
    end

    -- In a chain, a charge is pending until no later step can refuse.
    local loan, charges = 0, room and open and op <= EACH and not (queued or stopped)
    local defers = charges and op == TAKE and more > 0 and (flags % SHADOW ~= COUNT_REFUSED or wait > 0)
    if defers and changed then values[place], lives[place] = stored() end
    if charges then
      take(cost, wait)
      if want > 0 and wait == 0 and not later then
        -- Half of what the pool has left, so that the next server gets some too.
        loan = max(min(want, floor((pool - owed + 1) / 2)), 0)
        if loan + keep > rate.burst or ready(loan + keep) > now then loan = 0 end
        take(loan, 0)
        lent = lent + loan
      end
    end
    if defers then
      pending[waiting + 1], pending[waiting + 2], pending[waiting + 3] = place, stored()
      waiting = waiting + 3
    elseif changed and op ~= PEEK then
      values[place], lives[place] = stored()
    end

    local marks = (room and 1 or 0) + (charges and 8 or 0)
    if now > clock or owed + loan > 0 or found_old then
      found[reached] = pack('<Bddddddc0', marks + (found_old and 6 or 2), now, found_full, found_slack,
        now - clock, owed, loan, found_old or '')
    else
      found[reached] = pack('<Bddd', marks, now, found_full, found_slack)
    end
    if not room and op ~= EACH and not shadow then stopped, waiting = true, 0 end
  until more == 0
  for i = 1, waiting, 3 do values[pending[i]], lives[pending[i]] = pending[i + 1], pending[i + 2] end
  replies[c] = reached == 1 and found[1] or table.concat(found, '', 1, reached)
end

local texts = {} -- of lives: formatting a number is slow, and Redis's own way varies
for place, life in pairs(lives) do
  texts[life] = texts[life] or string.format('%d', life)
  call('SET', KEYS[place], values[place], 'EX', texts[life])
end
return replies
