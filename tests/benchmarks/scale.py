"""Roost with many models, many endpoints, and for a long time."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import throughput, workloads
from tests.benchmarks.crowding import crowd
from tests.benchmarks.footprint import idle_percent, pss_mb, seconds_of
from tests.benchmarks.loads import LOADS
from tests.support.installation import Installation
from tests.support.waiting import eventually
from tests.support.wire import Wire

ENDPOINTS = 5000
LIVE_MODELS = 200
TRIES = 20


def _milliseconds(seconds):
    return f"{statistics.median(seconds) * 1000:.0f} ms, at most {max(seconds) * 1000:.0f}"


def _wakes(roost, endpoints, row):
    times = []
    with Wire(roost) as wire:
        for endpoint in endpoints:
            request, started = wire.request(endpoint, [row]), time.perf_counter()
            wire.send(request)
            wire.predictions()
            times.append(time.perf_counter() - started)
            time.sleep(0.1)
    return times


def _split_changes(roost, endpoint, ids, row):
    """From the call's start to the first prediction, which must obey it."""

    def change(target):
        roost.set_split(endpoint, {target: 100})
        assert roost.ask(endpoint, [row]).json()["deployedModelId"] == target

    return [seconds_of(lambda n=n: change(ids[n % 2])) for n in range(TRIES)]


def _prepared(roost, workload):
    """What times a split change, and the server to put under load."""
    server, version = throughput.deploy(roost, "xgb", workload), roost.upload(workload.path)
    split = roost.create_endpoint()
    ids = [roost.deploy(split, version) for _ in range(2)]
    return lambda: _milliseconds(_split_changes(roost, split, ids, workload.rows[0])), server


def measure(folder, seconds, rounds):
    workload = workloads.xgb(folder)
    row = workload.rows[0]
    with Installation(folder / "scale") as roost:
        change, server = _prepared(roost, workload)
        crowd(roost, "xgb", ENDPOINTS)
        eventually(lambda: roost.run_json("workers", "list")[0]["replicas"] > ENDPOINTS, 120, 1)
        with Installation(folder / "few") as few:
            change_few, server_few = _prepared(few, workload)
            yield "A split change, among 2 endpoints", change_few()
            yield f"Among {ENDPOINTS:,}", change()
            for load in (LOADS["single"], LOADS["many"]):
                rates = [
                    [s.time(workload, load, seconds)["per_second"] for s in (server_few, server)]
                    for _ in range(rounds)
                ]
                both = (f"{statistics.median(each):,.0f}" for each in zip(*rates, strict=True))
                yield f"Requests a second, {load}, among 2 and {ENDPOINTS:,}", " and ".join(both)
        yield f"Idle memory with {ENDPOINTS:,} asleep, PSS", f"{pss_mb(roost):,.0f} MB"
        yield "Idle CPU then, of one core", f"{idle_percent(roost):.1f}%"
        wakes = _wakes(roost, [f"crowd-{number}" for number in range(LIVE_MODELS)], row)
        yield "A compiled model's first answer from zero", _milliseconds(wakes)
        for number in range(LIVE_MODELS):
            roost.predict(f"crowd-{number}", workload.rows[:100])
        assert roost.run_json("workers", "list")[0]["awakeReplicas"] > LIVE_MODELS
        yield f"Memory with {LIVE_MODELS} of those awake, PSS", f"{pss_mb(roost):,.0f} MB"


def soak(folder, minutes):
    """Memory each minute, under full load, with a request log, a shadow, and a model that wakes."""
    workload = workloads.xgb(folder)
    with Installation(folder / "soak") as roost, ThreadPoolExecutor() as threads:
        server = throughput.deploy(roost, "xgb", workload)
        roost.run_json("endpoints", "update", "xgb", "--log-requests", 0.001)
        roost.run_json("rollout", "xgb@1", "--endpoint", "xgb", "--shadow")
        sleepy, requests = roost.serve_sleepily(roost.upload(workload.path)), 0
        for minute in range(1, minutes + 1):
            loading = threads.submit(server.time, workload, LOADS["many"], 60)
            while not loading.done():
                roost.predict(sleepy, workload.rows[:1])
                time.sleep(2)
            requests += loading.result()["per_second"] * 60
            time.sleep(1.5)
            yield minute, f"{requests / 1e6:.1f}", f"{pss_mb(roost):,.0f}"
