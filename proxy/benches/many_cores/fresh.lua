-- For wrk: asks for a new key each time, under the path named after `--`. It reports as replay.lua.

dofile(debug.getinfo(1, "S").source:match("@(.*/)") .. "../comparison/replay.lua")

local before, after, number = nil, nil, 0

function init(args)
  before, after = wrk.format("GET", args[1] .. "#"):match("(.*)#(.*)")
end

function request()
  number = number + 1
  return before .. number .. after
end
