"""What Roost costs when it is doing little: time to start and to deploy, memory, idle CPU."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from tests.benchmarks import workloads
from tests.support.installation import Installation

IDLE_S = 20
FURTHER_MODELS = 10


def seconds_of(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _megabytes(processes):
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def pss_mb(roost):
    return _megabytes(roost.processes())


def peak_mb(processes, action):
    """The most that some processes hold, together, while an action runs."""
    peak = 0
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(action)
        while wait([running], 0.05).not_done:
            with suppress(psutil.Error):
                peak = max(peak, _megabytes(processes()))
        running.result()
    return peak


def _cpu_seconds(roost):
    return sum(sum(process.cpu_times()[:2]) for process in roost.processes())


def idle_percent(roost):
    before = _cpu_seconds(roost)
    time.sleep(IDLE_S)
    return (_cpu_seconds(roost) - before) / IDLE_S * 100


def measure(folder):
    """Yields a label and a figure for each measurement."""
    small, trees = workloads.logreg(folder).path, workloads.xgb(folder).path
    roost = Installation(folder / "footprint")
    roost.start().stop()
    yield "`roost up`, second start", f"{seconds_of(roost.start):.1f} s"
    try:
        yield "Idle CPU, of one core", f"{idle_percent(roost):.1f}%"
        yield "Idle memory, PSS", f"{pss_mb(roost):.0f} MB"
        listing = statistics.median(seconds_of(lambda: roost.run_json("list")) for _ in range(9))
        yield "`roost list`, start to end", f"{listing:.2f} s"

        def deploy(path, name):
            taken = seconds_of(lambda: roost.run_json("deploy", path, "--endpoint", name))
            roost.predict(name, [[0] * 30] * 100)
            return taken

        yield "`roost deploy`, logreg", f"{deploy(small, 'first'):.1f} s"
        before = pss_mb(roost)
        times = [deploy(trees, f"further-{number}") for number in range(FURTHER_MODELS)]
        yield "`roost deploy`, xgb", f"{statistics.median(times):.1f} s"
        added = (pss_mb(roost) - before) / FURTHER_MODELS
        yield "Each further compiled model (xgb), PSS", f"{added:.1f} MB"
    finally:
        roost.stop()
