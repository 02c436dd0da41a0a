"""What a worker's host has to give, within a container's limits."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

REPLICAS_SHARE = 0.8
"""Of the memory. The rest is for imports, batch jobs and Roost itself."""

_CGROUP = Path("/sys/fs/cgroup")


def count_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)  # Linux has it, and macOS does not.
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # With no limit, the quota is a word.
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def memory_bytes() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int((_CGROUP / "memory.max").read_text()))
    return total


def replicas_memory_mb() -> int:
    return int(memory_bytes() * REPLICAS_SHARE) >> 20
