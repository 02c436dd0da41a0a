"""How long the console's pages and the lists take among thousands of endpoints."""

import statistics
import time
from functools import partial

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
LISTS = [{"pageSize": 100}, {"pageSize": 1000}, {"filter": 'display_name="crowd-49"'}]


def _ms(action):
    return f"{statistics.median(seconds_of(action) for _ in range(7)) * 1000:.0f}"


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
            get = partial(browser.get, f"{roost.url}/console/{page}")
            yield (
                f"/{page.removeprefix(f'{PARENT}/')}",
                _ms(lambda get=get: get().raise_for_status()),
            )
        for query in LISTS:
            yield f"`GET endpoints` {query}", _ms(partial(roost.call, "GET", "endpoints", **query))
        yield "`roost list`", _ms(partial(roost.run_json, "list"))
