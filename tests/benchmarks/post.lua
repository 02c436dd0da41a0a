-- For wrk: POST the file named by the first argument, and end with one line of JSON.
function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  wrk.method, wrk.body = "POST", file:read("*all")
end

function done(totals, latency)
  local failures = 0
  for _, count in pairs(totals.errors) do failures = failures + count end
  io.write(('{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failures": %d}\n'):format(
    totals.requests * 1e6 / totals.duration,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, failures))
end
