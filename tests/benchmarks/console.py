"""How long the console's pages take among thousands of endpoints."""

import statistics
import time

from tests.benchmarks import workloads
from tests.benchmarks.crowding import crowd
from tests.benchmarks.footprint import seconds_of
from tests.benchmarks.scale import ENDPOINTS
from tests.support.installation import PARENT, Installation
from tests.support.waiting import eventually

_E = f"{PARENT}/endpoints/xgb"
PAGES = [
    *("", "?q=crowd-49", "?page=150", "models", f"{PARENT}/models/xgb", f"{PARENT}/models/xgb@1"),
    *(f"{_E}{tab}" for tab in ("", "/series", "/try", "/logs", "/requests", "/drift", "/settings")),
    *("rollouts", "jobs", "operations", "workers", "workers/1", "keys", "users", "audit"),
]


def measure(folder):
    workload = workloads.xgb(folder)
    with Installation(folder / "console") as roost:
        roost.run_json("deploy", workload.path, "--endpoint", "xgb")
        roost.run_json("endpoints", "update", "xgb", "--log-requests", 1)
        for row in workload.rows[:1000] * 2:
            roost.predict("xgb", [row])
            time.sleep(0.004)
        crowd(roost, "xgb", ENDPOINTS)
        eventually(lambda: roost.run_json("workers", "list")[0]["replicas"] > ENDPOINTS, 120, 1)
        browser = roost.client()
        browser.get(roost.run("console", "--no-browser").stdout.strip())
        for page in PAGES:
            url = f"{roost.url}/console/{page}"
            times = [
                seconds_of(lambda url=url: browser.get(url).raise_for_status()) for _ in range(7)
            ]
            yield f"/{page.removeprefix(f'{PARENT}/')}", f"{statistics.median(times) * 1000:.0f}"
