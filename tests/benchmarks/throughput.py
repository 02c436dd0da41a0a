"""Roost beside mosec, under the same load from wrk."""

import math
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import httpx
import numpy as np
import psutil

from tests.benchmarks import bodies
from tests.benchmarks.loads import LOADS, medians, wrk
from tests.support.installation import PARENT
from tests.support.waiting import eventually, free_port

REPLICAS = 2
PEER_TOLERANCE = 1e-4
"""ONNX Runtime adds up thousands of trees in float32."""

LEAST_REPLIES = 30
"""A round of slow requests is made long enough for about this many."""

CONNECTIONS_PER_SECOND = 300
"""And one of many connections, long enough for their opening to be a small part of it."""

DIFFERENT_ROWS = 1000
"""Sent one row again and again, a processor would learn its every turn in the trees."""


@dataclass
class Server:
    url: str
    headers: dict
    label: str = ""
    verify: object = True
    tolerance: float = 1e-5

    def check(self, workload, load, form=bodies.instances):
        """Different rows at once, so that an answer sent to the wrong caller would show.

        Returns the seconds for each request.
        """

        def ask(request):
            (content, headers), expected = request
            reply = client.post(self.url, content=content, headers=headers).raise_for_status()
            return reply, expected

        starts = range(32 if load.rows == 1 else 2)
        requests = [workload.request(form, start, load.rows) for start in starts]
        client = httpx.Client(headers=self.headers, verify=self.verify, trust_env=False, timeout=60)
        with client, ThreadPoolExecutor(16) as threads:
            started = time.perf_counter()
            replies = list(threads.map(ask, requests))
            seconds = time.perf_counter() - started
        for reply, expected in replies:
            found = bodies.numbers_in(reply.json())
            np.testing.assert_allclose(found, expected.ravel(), rtol=0, atol=self.tolerance)
        return seconds / len(requests)

    def put_under(self, workload, load, seconds, form=bodies.instances):
        starts = range(DIFFERENT_ROWS if load.rows == 1 else 1)
        sent = [workload.request(form, start, load.rows)[0] for start in starts]
        headers, contents = self.headers | sent[0].headers, [body.content for body in sent]
        return wrk(self.url, headers, contents, load.connections, seconds)

    def time(self, workload, load, seconds, form=bodies.instances):
        if load.rows > 1:
            seconds = max(seconds, math.ceil(LEAST_REPLIES * self.check(workload, load, form)))
        seconds = max(seconds, load.connections // CONNECTIONS_PER_SECOND)
        result = self.put_under(workload, load, seconds, form)
        self.check(workload, load, form)
        return result


@contextmanager
def _mosec(workload, model, workers, batch):
    port = free_port()
    settings = {"PEER_MODEL": model, "PEER_WORKERS": workers, "PEER_BATCH": batch}
    settings |= {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    options = ["--address=127.0.0.1", f"--port={port}", "--log-level=error", "--timeout=60000"]
    options += ["--capacity=2048", f"--max-request-size={32 << 20}"]
    process = subprocess.Popen(
        [workload.python, "-m", "tests.benchmarks.peer", *options],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    label = f"{'ONNX, ' * (model == workload.as_onnx)}w{workers} b{batch}"
    try:
        yield Server(f"http://127.0.0.1:{port}/inference", {}, label, tolerance=PEER_TOLERANCE)
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # Asked nicely, it takes many seconds.
        process.wait()


@contextmanager
def best_peer(workload, load):
    """mosec, with the model and the settings that suit it best for this load."""
    with ExitStack() as stack:
        peers = [
            stack.enter_context(_mosec(workload, model, *settings))
            # For single rows the library's own call costs many times what ONNX Runtime's does.
            for model in workload.peer_models[-1 if load.rows == 1 else 0 :]
            for settings in load.peer_settings
        ]
        wait_until_quiet()
        for peer in peers:
            eventually(lambda peer=peer: _answers(peer, workload), 120)
        rates = [peer.time(workload, load, 1)["per_second"] for peer in peers]
        yield peers[rates.index(max(rates))]


def wait_until_quiet():
    """mosec answers once one worker has loaded, and the others must have too."""
    eventually(lambda: psutil.cpu_percent(0.5) < 15, 300)


def _answers(server, workload):
    with suppress(httpx.HTTPError):
        return server.check(workload, LOADS["single"])


def deploy(roost, name, workload):
    options = "--endpoint", name, "--replicas", REPLICAS, "--method", workload.method
    roost.run_json("deploy", workload.path, *options)
    key = roost.run_json("keys", "create", name, "--endpoint", name)["secret"]
    url = f"{roost.url}/v1/{PARENT}/endpoints/{name}:predict"
    return Server(url, {"Authorization": f"Bearer {key}"})


def in_turns(servers, workload, load, seconds, rounds):
    """The median round of each."""
    found = [[each.time(workload, load, seconds) for each in servers] for _ in range(rounds)]
    return [medians(own) for own in zip(*found, strict=True)]


def compare(ours, workload, load, seconds, rounds):
    """Roost's figures, mosec's, and its settings."""
    with best_peer(workload, load) as peer:
        return *in_turns((ours, peer), workload, load, seconds, rounds), peer.label
