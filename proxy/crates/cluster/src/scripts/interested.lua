-- Gives how many nodes have declared their interests, and those that have any of these codes. One may come twice.
local function among(code)
  return interested, '[' .. code, '(' .. code .. '~'
end

local nodes = {}
for _, code in ipairs(ARGV) do
  for _, entry in ipairs(redis.call('ZRANGEBYLEX', among(code))) do
    nodes[#nodes + 1] = string.sub(entry, #code + 1)
  end
end
return {redis.call('ZLEXCOUNT', among(PRESENT)), nodes}
