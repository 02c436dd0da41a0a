"""The options that say how a deployed model scales."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from endpoints.policies import scaling
from endpoints.policies.placement import MAX_REPLICAS
from roost.client import Json

_METRICS = {
    "open": scaling.OPEN_REQUESTS,
    "cpu": scaling.CPU,
    "per-minute": scaling.REQUEST_COUNT,
}
_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600}


class ReplicaRange(click.ParamType[Json]):
    name = "N|MIN:MAX"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Json:
        if not (found := re.fullmatch(r"([0-9]+)(?::([0-9]+))?", value)):
            self.fail("give a count such as 2, or a range such as 1:4.", param, ctx)
        least, most = int(found[1]), int(found[2] or found[1])
        if not max(1, least) <= most <= MAX_REPLICAS:
            self.fail(
                f"the maximum must be 1 to {MAX_REPLICAS}, and at least the minimum.", param, ctx
            )
        return {"minReplicaCount": least, "maxReplicaCount": most}


class Duration(click.ParamType[int]):
    name = "TIME"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (found := re.fullmatch(r"([0-9]+)([smh]?)", str(value))):
            self.fail("give a time such as 30s, 10m or 2h.", param, ctx)
        return int(found[1]) * _UNITS_S[found[2]]


class _Target(click.ParamType[Json]):
    name = "METRIC=N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Json:
        metric, _, target = value.partition("=")
        if metric not in _METRICS or not target.isdecimal():
            self.fail(f"give one of {', '.join(_METRICS)}, as in open=4.", param, ctx)
        return {"metricName": _METRICS[metric], "target": int(target)}


def with_scaling(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `scaling`: the fields of `dedicatedResources` that were asked for."""

    @click.option("--replicas", type=ReplicaRange(), help="From 0, it sleeps when it is idle.")
    @click.option("--idle", type=Duration(), help="How long before it sleeps. [default: 1h]")
    @click.option(
        "--target",
        type=_Target(),
        multiple=True,
        help="For each replica: open requests, cpu percent or requests per-minute. "
        "[default: open=2]",
    )
    @functools.wraps(command)
    def wrapper(
        replicas: Json | None, idle: int | None, target: tuple[Json, ...], **options: Any
    ) -> None:
        asked: Json = dict(replicas or {})
        if idle is not None:
            if asked.get("minReplicaCount", 1):
                raise click.UsageError("--idle goes with a minimum of 0, as in --replicas 0:1.")
            asked["scaleToZeroSpec"] = {"idleScaledownPeriod": f"{idle}s"}
        if target:
            asked["autoscalingMetricSpecs"] = target
        command(scaling=asked, **options)

    return wrapper
