-- For wrk: posts one body, and counts the replies that lack the expected text.
-- The arguments are the body, that text, the numbers of tools and of users, and the exponent of their skew.
-- Each request picks a tool, whose number replaces NUMBER wherever that stands, and a user for Toolcrib-User.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

-- Returns a function that draws from 1 to `count`, with a chance in proportion to 1 / number ^ skew.
local function sampler(count, skew)
  local sums = {[0] = 0}
  for number = 1, count do sums[number] = sums[number - 1] + number ^ -skew end
  return function()
    local drawn, low, high = math.random() * sums[count], 1, count
    while low < high do
      local middle = math.floor((low + high) / 2)
      if sums[middle] < drawn then low = middle + 1 else high = middle end
    end
    return low
  end
end

function init(arguments)
  local body, tools, users, skew = arguments[1], tonumber(arguments[3]), tonumber(arguments[4]), tonumber(arguments[5])
  expected, wrong, request_lines, rests = arguments[2], 0, {}, {}
  for number = 1, tools do
    local headers = {}
    for name, value in pairs(wrk.headers) do headers[name] = (value:gsub("NUMBER", number)) end
    local whole = wrk.format("POST", (wrk.path:gsub("NUMBER", number)), headers, (body:gsub("NUMBER", number)))
    request_lines[number], rests[number] = whole:match("^(.-\r\n)(.*)$")
  end
  math.randomseed(os.time())
  draw_tool, draw_user = sampler(tools, skew), users > 0 and sampler(users, skew)
end

function request()
  local tool = draw_tool()
  local user_header = draw_user and "Toolcrib-User: user-" .. draw_user() .. "\r\n" or ""
  return request_lines[tool] .. user_header .. rests[tool]
end

function response(status, headers, body)
  if status ~= 200 or not body:find(expected, 1, true) then wrong = wrong + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do failed = failed + thread:get("wrong") end
  print(string.format('{"calls": %d, "seconds": %f, "failed": %d, "p50_ms": %f, "p99_ms": %f}',
    summary.requests, summary.duration / 1e6, failed, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
