-- For wrk: POST the files named by the arguments in turn, and end with one line of JSON.
function init(paths)
  local requests, last = {}, 0
  for at, path in ipairs(paths) do
    local file = assert(io.open(path, "rb"))
    requests[at] = wrk.format("POST", nil, nil, file:read("*all"))
    file:close()
  end
  request = function()
    last = last % #requests + 1
    return requests[last]
  end
end

-- wrk asks for each request only if this is defined from the start.
function request() end

function done(totals, latency)
  local failures = 0
  for _, count in pairs(totals.errors) do failures = failures + count end
  io.write(('{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failures": %d}\n'):format(
    totals.requests * 1e6 / totals.duration,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, failures))
end
