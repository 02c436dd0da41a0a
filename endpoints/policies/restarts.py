"""How soon a process that ended is started again."""

MAX_DELAY_S = 60.0
HEALTHY_S = 60.0
"""A process that lasted this long has its earlier failures forgotten."""


def count_failure(failures: int, lasted_s: float) -> int:
    return 1 if lasted_s >= HEALTHY_S else failures + 1


def delay_s(failures: int) -> float:
    """At once the first time, then after 1, 2, 4 ... seconds."""
    return 0.0 if failures <= 1 else min(MAX_DELAY_S, 2.0 ** min(failures - 2, 16))
