-- Reads keys, or writes them if they have not changed since they were read.
--
-- KEYS may end with a claim. A server takes it after a conflict, and lists its keys there.
-- Until it has written or the claim lapses, other servers leave those keys alone. That only
-- makes sure that it gets its turn: every write is checked all the same.
--
-- Numbers are little-endian with 4 bytes, and a text follows its length.
--   argument  ask (byte), keys, owner (8 bytes), the claim's life in ms (text)
--             to write, also: the values that were read (text), and for each write
--             its key counted from 1, its value (text) and its life in ms (text)
--   reply     what was done (byte), the time in seconds (8 bytes) and microseconds,
--             and unless it wrote, each value (text)

local ASK_READ, ASK_WRITE, ASK_RELEASE = 0, 2, 3
local DID_READ, DID_CLAIM, DID_WRITE = 0, 1, 2

local arg, call = ARGV[1], redis.call
local ask, count, owner, life, pos = struct.unpack('<BI4c8I4c0', arg)
local time = call('TIME')
local values = call('MGET', unpack(KEYS)) -- unlike GET, it never fails on another type
local claim = values[count + 1] or ''
local mine = claim:sub(1, 8) == owner

local free = true
for k = 1, count do
  local value = values[k] or ''
  values[k] = struct.pack('<I4', #value) .. value
  free = free and (mine or not claim:find(KEYS[k], 9, true))
end
local found = table.concat(values, '', 1, count)

local seen
if ask == ASK_WRITE then seen, pos = struct.unpack('<I4c0', arg, pos) end
if ask == ASK_RELEASE or free and seen == found then
  while pos <= #arg do
    local k, value, ttl
    k, value, ttl, pos = struct.unpack('<I4I4c0I4c0', arg, pos)
    call('SET', KEYS[k], value, 'PX', ttl)
  end
  if mine then call('SET', KEYS[count + 1], '', 'PX', '1') end -- the least ACL has no DEL
  return struct.pack('<BI8I4', DID_WRITE, time[1], time[2])
end

if ask ~= ASK_READ and claim == '' and #KEYS > count then
  call('SET', KEYS[count + 1], owner .. table.concat(KEYS, ' ', 1, count), 'PX', life)
  mine = true
end
return struct.pack('<BI8I4', mine and DID_CLAIM or DID_READ, time[1], time[2]) .. found
