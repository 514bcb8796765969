-- Decides the common calls on counts, in one round trip. The limiter has turned each cost
-- and bound into microseconds, so this only compares and adds. It leaves out any call that
-- needs more, and returns the values that it found, on which the limiter checks its work.
--
-- KEYS are the counts, then the trip's marker unless seq is 0, then the claim (see update.lua).
-- internal/fleet/script.go of the root module lays out the argument and the reply, and
-- docs/internals/stored-format.md the values. Every number that is kept is whole and below 2^53.

local KEYS, arg, call, pack, unpack_ = KEYS, ARGV[1], redis.call, struct.pack, struct.unpack
local TAKE, PEEK, REFUND = 0, 2, 4
local COUNT_REFUSED, SHADOW = 1, 2 -- flags
local DONE, HARD, CLAIMED = '\0', '\1', '\2' -- what became of a call
local SIZE, WITH_LOANS = 56, 80 -- of a value

local seq, life, count, kinds, pos = unpack_('<ddHH', arg)
local values = call('MGET', unpack(KEYS))
local marker, claim = values[count + 1], values[count + 2]
if marker and #marker >= 8 and unpack_('<d', marker) >= seq then return marker end -- a repeat

local time = call('TIME')
local second = time[1] + 0
local now = second * 1e6 + time[2]
local terms = {}
for t = 1, kinds do
  terms[t] = { unpack_('<c32dddddddddddddB', arg, pos) }
  pos = terms[t][16]
end

-- The new values of the keys that have changed, and what to restore if the call at hand does not go through.
local changed, undo = {}, {}
local books = {} -- for a key with loans: the tokens lent in this second, and in the one before
local fates, calls = {}, 0
local last, rate, n, tick, deepest, price, price_slack, opens, closes, most, most_slack, hold, horizon, loan, bound, flags, start

while pos <= #arg do
  local logged, refused, hard, claimed = 0, false, false, false
  repeat
    local op, more, t, k, formerly
    op, more, t, k, formerly, pos = unpack_('<BHHHH', arg, pos)
    if t ~= last then
      rate, n, tick, deepest, price, price_slack, opens, closes, most, most_slack, hold, horizon, loan, bound, flags = unpack(terms[t])
      last, start = t, closes > 0 and closes - tick or now - now % tick -- a calendar's tick ends with its window
    end
    if closes > 0 and (now < opens or now >= closes) then hard = true end
    if claim and claim:find(KEYS[k], 9, true) then hard, claimed = true, true end

    local value, was_full, was_slack, written, was_rate = changed[k] or values[k], 0
    if not value then
      hard = hard or formerly > 0 and (values[formerly] or changed[formerly])
    elseif #value == SIZE or #value == WITH_LOANS then
      was_full, was_slack, written, was_rate = unpack_('<dddc32', value)
      hard = hard or written > now
      if #value == WITH_LOANS then
        local at, lent, before = unpack_('<ddd', value, SIZE + 1)
        hard = hard or at * 1e6 > written -- not loans, but tokens that a calendar carries
        books[k] = at == second and { lent, before } or { 0, at == second - 1 and lent or 0 }
      end
    else
      hard = true
    end
    if was_full <= now then
      was_full, was_slack = start, 0
    elseif was_rate ~= rate or (was_full - start) % tick ~= 0 then
      hard = true
    end

    local full, slack, wait, book, booked = was_full, was_slack, 0, books[k], false
    if hard or refused or op == PEEK then -- the key is only read
    elseif op == REFUND then -- most, most_slack and hold are the receipt's until, slack and from
      if now >= hold and now < most then
        local back, back_slack = price, price_slack
        if tick == 1 and back - (most - now) + (back_slack < most_slack and 1 or 0) > 0 then
          back, back_slack = most - now, most_slack
        end
        full, slack = full - back, slack - back_slack
        if slack < 0 then full, slack = full + tick, slack + n end
        if full <= start then full, slack = start, 0 end
      end
      local age = second - bound + 1 -- bound is the second in which the loan was made
      if loan > 0 and book and (book[age] or 0) > 0 then book[age], booked = math.max(book[age] - loan, 0), true end
    else
      local open = book and book[1] + book[2] or 0
      wait = full - most + (slack < most_slack and tick or 0) - now
      if wait > 0 and (open > 0 and loan == 0 or closes > 0 and hold > 0) then -- the loans may be unspent, or the wait too long
        hard = true
      elseif wait > hold or loan > 0 and open + loan > bound then
        refused = op == TAKE and flags < SHADOW
      elseif wait > horizon then
        hard = true
      else
        if wait > 0 and tick > 1 and full <= now + wait then full, slack = now + wait, 0 end
        full, slack = full + price, slack + price_slack
        if slack >= n then full, slack = full - tick, slack - n end
        if full - start > deepest then full, slack = start + deepest, 0 end
        if loan > 0 then books[k] = book and { book[1] + loan, book[2] } or { loan, 0 } end
      end
    end

    if not hard and (full ~= was_full or slack ~= was_slack or booked) then
      if more > 0 then
        undo[logged + 1], undo[logged + 2], undo[logged + 3] = k, changed[k], flags % SHADOW == COUNT_REFUSED and wait <= 0
        logged = logged + 3
      end
      changed[k] = pack('<dddc32', full, slack, now, rate)
    end
  until more == 0

  if hard or refused then
    for i = logged - 2, 1, -3 do
      if hard or not undo[i + 2] then changed[undo[i]] = undo[i + 1] end
    end
  end
  calls = calls + 1
  fates[calls] = claimed and CLAIMED or hard and HARD or DONE
end

local sum, wrote, lives, loans, none = 0, false, {}, ''
for k = 1, count do
  local new, value = changed[k], values[k]
  if new then
    local book, full, slack = books[k], unpack_('<dd', new)
    if book and book[1] + book[2] > 0 then new, sum = new .. pack('<ddd', second, book[1], book[2]), sum + book[1] + book[2] end
    local left = full > now and full - now or 0
    left = (left + -left % 1e6) / 1e6 + 1
    lives[left] = lives[left] or string.format('%d', left) -- formatting is slow, and Redis's own way varies
    call('SET', KEYS[k], new, 'EX', lives[left])
    sum, wrote = (sum + full + slack) % 2 ^ 32, true
  end
  if value and #value == WITH_LOANS then
    values[k], loans = value:sub(1, SIZE), loans .. pack('<H', k) .. value:sub(SIZE + 1)
  elseif not value or #value ~= SIZE then
    none = none or string.rep('\0', SIZE)
    values[k] = none
  end
end

-- Lua hashes every string that it makes, so the reply is put together in one step.
values[0], values[count + 1] = pack('<dddc0', seq, now, sum, table.concat(fates)), loans
local reply = table.concat(values, '', 0, count + 1)
if wrote and seq > 0 then call('SET', KEYS[count + 1], reply, 'PX', string.format('%d', life)) end
return reply
