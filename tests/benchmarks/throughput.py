"""Roost beside mosec, under the same load from wrk."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import orjson

from tests.support.installation import PARENT
from tests.support.waiting import eventually, free_port

REPLICAS = 2


@dataclass(frozen=True)
class Load:
    rows: int
    connections: int
    peer_settings: tuple
    """The (workers, batch size) pairs that mosec is tried with. Its best is the one timed."""

    def __str__(self):
        return f"{self.rows:,} on {self.connections}"


LOADS = {
    "single": Load(1, 1, ((1, 1),)),
    "many": Load(1, 64, ((2, 32), (2, 16), (1, 64))),
    "bulk": Load(1000, 4, ((2, 1), (2, 2))),
}


def wrk(url, headers, body, connections, seconds):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(body)
        command = [
            *("wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s"),
            *("--timeout=20s", f"--script={Path(__file__).with_name('post.lua')}"),
            *(
                f"--header={k}: {v}"
                for k, v in {"Content-Type": "application/json", **headers}.items()
            ),
            *(url, "--", file.name),
        ]
        result = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert not result["failures"], f"{url}: {result}"
    return result


@dataclass
class Server:
    url: str
    headers: dict
    parameters: dict

    def body(self, rows):
        return orjson.dumps({"instances": rows, **self.parameters})

    def check(self, workload, load):
        """Different rows at once, so that an answer sent to the wrong caller would show."""

        def ask(start):
            part = slice(start, start + load.rows)
            reply = client.post(self.url, content=self.body(workload.rows[part]))
            found = reply.raise_for_status().json()["predictions"]
            np.testing.assert_allclose(found, workload.expected[part], rtol=0, atol=1e-5)

        client = httpx.Client(headers=self.headers, trust_env=False, timeout=60)
        with client, ThreadPoolExecutor(16) as threads:
            list(threads.map(ask, range(32 if load.rows == 1 else 4)))

    def time(self, workload, load, seconds):
        result = wrk(
            self.url, self.headers, self.body(workload.rows[: load.rows]), load.connections, seconds
        )
        self.check(workload, load)
        return result


@contextmanager
def mosec(workload, workers, batch):
    port = free_port()
    settings = {"PEER_MODEL": workload.path, "PEER_WORKERS": workers, "PEER_BATCH": batch}
    settings |= {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    options = ["--address=127.0.0.1", f"--port={port}", "--log-level=error", "--timeout=20000"]
    process = subprocess.Popen(
        [workload.python, "-m", "tests.benchmarks.peer", *options],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    server = Server(f"http://127.0.0.1:{port}/inference", {}, {})

    def answers():
        with suppress(httpx.HTTPError):
            server.check(workload, LOADS["single"])
            return True

    try:
        eventually(answers, 60)
        server.time(workload, LOADS["bulk"], 1)  # Until every worker has loaded and warmed up.
        yield server
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # Asked nicely, it takes many seconds.
        process.wait()


def deploy(roost, name, workload):
    roost.run_json("deploy", workload.path, "--endpoint", name, "--replicas", REPLICAS)
    key = roost.run_json("keys", "create", name, "--endpoint", name)["secret"]
    return Server(
        f"{roost.url}/v1/{PARENT}/endpoints/{name}:predict",
        {"Authorization": f"Bearer {key}"},
        {"parameters": {"method": workload.method}} if workload.method != "predict" else {},
    )


def compare(ours, workload, load, seconds, rounds):
    """The median round of each server, and mosec's settings. The rounds alternate."""

    def screen(settings):
        with mosec(workload, *settings) as peer:
            return peer.time(workload, load, 1)["per_second"]

    def median(results):
        return {key: statistics.median(result[key] for result in results) for key in results[0]}

    best, *others = load.peer_settings
    best = max(load.peer_settings, key=screen) if others else best
    with mosec(workload, *best) as peer:
        ours.time(workload, load, 1)
        pairs = [[s.time(workload, load, seconds) for s in (ours, peer)] for _ in range(rounds)]
    return *map(median, zip(*pairs, strict=True)), best
