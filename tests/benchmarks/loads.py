"""The loads that servers are put under, and the programs that make them."""

import json
import re
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Load:
    rows: int
    connections: int
    peer_settings: tuple
    """The (workers, batch size) pairs that mosec is tried with. Its best is the one timed."""

    def __str__(self):
        return f"{self.rows:,} on {self.connections:,}"


LOADS = {
    "single": Load(1, 1, ((1, 1),)),
    "many": Load(1, 64, ((2, 32), (2, 16), (1, 64))),
    "crowd": Load(1, 1000, ((2, 32), (2, 256))),
    "bulk": Load(1000, 4, ((2, 1), (2, 2))),
    "huge": Load(100_000, 2, ((2, 1),)),
}


@contextmanager
def _in_files(*contents):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(at)) for at in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        yield paths


def _as_options(headers):
    return [f"--header={name}: {value}" for name, value in headers.items()]


def wrk(url, headers, bodies, connections, seconds):
    with _in_files(*bodies) as files:
        command = [
            *("wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s"),
            *("--timeout=60s", f"--script={Path(__file__).with_name('post.lua')}"),
            *_as_options({"Content-Type": "application/json", **headers}),
            *(url, "--", *files),
        ]
        result = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert not result["failures"], f"{url}: {result}"
    return result


def h2load(url, headers, message, reply_bytes, open_calls, seconds):
    """gRPC calls a second. h2load reads no trailers, so it is by size that replies are known."""
    connections = min(open_calls, 8)
    with _in_files(b"\0" + len(message).to_bytes(4) + message) as (file,):
        command = [
            *("h2load", f"--duration={seconds}", f"--data={file}", f"--clients={connections}"),
            f"--max-concurrent-streams={open_calls // connections}",
            *_as_options({"content-type": "application/grpc", "te": "trailers", **headers}),
            url,
        ]
        output = subprocess.check_output(command, text=True)
    calls, failed = map(int, re.search(r"(\d+) succeeded, (\d+) failed", output).groups())
    received = int(re.search(r"\((\d+)\) data", output)[1])
    assert not failed, output
    assert received >= calls * reply_bytes, output
    return calls / seconds


def medians(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}
