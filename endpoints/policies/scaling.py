"""How many replicas a deployed model should have."""

import math
from collections.abc import Iterable, Mapping

from endpoints.policies.load import Load

_VERTEX = "aiplatform.googleapis.com/prediction/online"
OPEN_REQUESTS = "roost/open_requests"
CPU = f"{_VERTEX}/cpu/utilization"
REQUEST_COUNT = f"{_VERTEX}/request_count"
DUTY_CYCLE = f"{_VERTEX}/accelerator/duty_cycle"
"""It is accepted and ignored, since there is no accelerator to be busy."""

DEFAULT_TARGETS = {OPEN_REQUESTS: 2, CPU: 60, REQUEST_COUNT: 60}
"""For each replica: requests queued or running, percent of one core, and requests a minute."""

WINDOW_S = 4
SETTLE_S = 60
"""Models load slowly, so a replica goes only once it has not been needed for this long."""

TOLERANCE = 0.1
DEFAULT_IDLE_S = 3600
MAX_LINGER_S = 5.0


def needed(load: Load, targets: Mapping[str, int]) -> int:
    """For the load of one window. With several metrics, the one that needs most decides."""
    used = {
        OPEN_REQUESTS: load.open_s,
        CPU: load.cpu_s * 100,
        REQUEST_COUNT: (load.requests - load.limited) * 60.0,
    }
    targets = targets or {OPEN_REQUESTS: DEFAULT_TARGETS[OPEN_REQUESTS]}
    return max(math.ceil(used[name] / WINDOW_S / aim - TOLERANCE) for name, aim in targets.items())


def target(needs: Iterable[tuple[float, int]], now: float, settle_s: float) -> int:
    """Up at once and down late: the most that was needed lately. Each need has its time."""
    return max((count for moment, count in needs if now - moment <= settle_s), default=0)


def linger_s(idle_s: float) -> float:
    """The part of an idle period in which gateways keep their links. The worker times the rest."""
    return min(idle_s / 2, MAX_LINGER_S)
