-- For wrk: posts one body, and counts the replies that lack the expected text.
-- NUMBER in the path becomes a random one, from 1 to the third argument.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  wrk.method, wrk.body, expected, wrong = "POST", arguments[1], arguments[2], 0
  requests = {}
  for number = 1, tonumber(arguments[3]) do
    requests[number] = wrk.format(nil, (wrk.path:gsub("NUMBER", number)))
  end
end

function request()
  return requests[math.random(#requests)]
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
