-- The shelf of package reuse. Each ARGV is one call, whose slots name the next KEYS.
-- reuse.go lays out calls and replies, and docs/reuse.md the stored values.

local CLAIM, PUT = 0, 1

-- usable reports whether held is a record that does not expire before the given time.
local function usable(held, seconds, nanos)
  local s, n = string.match(held, '^value (%-?%d+)%.(%d+) ')
  if not s then return false end
  s = tonumber(s)
  return s > seconds or s == seconds and tonumber(n) >= nanos
end

local replies, first = {}, 0
for c, call in ipairs(ARGV) do
  local seconds, nanos, count, pos = struct.unpack('<ddI4', call)
  local found = {}
  for i = 1, count do
    local name, op, life, text = KEYS[first + i]
    op, life, text, pos = struct.unpack('<BdI4c0', call, pos)
    local held = redis.call('MGET', name)[1] or '' -- unlike GET, never fails on another type
    if not (usable(held, seconds, nanos) or op == CLAIM and held:sub(1, 6) == 'claim ') then
      if op == CLAIM or op == PUT then
        redis.call('SET', name, text, 'PX', string.format('%d', life))
      elseif held == text then
        redis.call('DEL', name)
      end
      held = ''
    end
    found[i] = struct.pack('<I4c0', #held, held)
  end
  replies[c], first = table.concat(found), first + count
end
return replies
