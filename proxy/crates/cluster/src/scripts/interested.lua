-- Gives the nodes that have declared any of these codes. One may come more than once.
local nodes = {}
for _, code in ipairs(ARGV) do
  for _, entry in ipairs(redis.call('ZRANGEBYLEX', interested, '[' .. code, '(' .. code .. '~')) do
    nodes[#nodes + 1] = string.sub(entry, #code + 1)
  end
end
return nodes
