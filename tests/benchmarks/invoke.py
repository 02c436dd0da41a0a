"""A server called directly, and through `invoke`."""

import shutil
import statistics
import sys
import time
import urllib.request
from pathlib import Path

from tests.benchmarks import plain_server
from tests.benchmarks.footprint import peak_mb, pss_mb
from tests.benchmarks.loads import wrk
from tests.support.installation import PARENT

BODY = b'{"instances": [[5.1, 3.5, 1.4, 0.2]]}'
STREAMS_MB = (200, 2000)


def _drain(url, headers, megabytes):
    """In MB a second."""
    blocks, buffer, size = megabytes * 10**6 // len(plain_server.BLOCK), bytearray(1 << 20), 0
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    started = time.perf_counter()
    with opener.open(urllib.request.Request(f"{url}?{blocks}", headers=headers)) as reply:
        while count := reply.readinto(buffer):
            size += count
    assert size > blocks * len(plain_server.BLOCK)
    return size / 1e6 / (time.perf_counter() - started)


def measure(roost, folder, seconds, rounds):
    """Yields a label, the direct figure and the figure through Roost."""
    (artifact := folder / "server").mkdir()
    script = Path(shutil.copy(plain_server.__file__, artifact)).name
    spec = {"command": [sys.executable, script], "invokeRoutePrefix": "/*"}
    endpoint = roost.serve(roost.upload(artifact, containerSpec=spec))
    through = f"{roost.url}/v1/{PARENT}/endpoints/{endpoint}/invoke/any"
    key = {"Authorization": f"Bearer {roost.token}"}
    ways = [(f"http://127.0.0.1:{roost.http.get(through).text}/any", {}), (through, key)]

    def medians(figure):
        pairs = [[figure(*way) for way in ways] for _ in range(rounds)]
        return map(statistics.median, zip(*pairs, strict=True))

    times = medians(lambda url, headers: wrk(url, headers, [BODY], 1, seconds)["p50_ms"])
    yield "A small POST, median", *(f"{each:.2f} ms" for each in times)
    rates = medians(lambda url, headers: _drain(url, headers, STREAMS_MB[0]))
    yield "A chunked reply", *(f"{each:,.0f} MB/s" for each in rates)
    for size in STREAMS_MB:
        before = pss_mb(roost)
        added = peak_mb(roost.processes, lambda size=size: _drain(through, key, size)) - before
        yield f"Memory added by a reply of {size:,} MB", "", f"{added:.0f} MB"
