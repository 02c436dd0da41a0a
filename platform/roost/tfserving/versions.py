"""Which versions of a model to load and to unload. These are pure."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from roost.tfserving.config import Policy


class Changes(NamedTuple):
    load: list[int]
    """The most wanted first."""
    unload: set[int]


def aspired(policy: Policy, folders: Set[int]) -> list[int]:
    allowed = folders if policy.specific is None else folders & policy.specific
    return sorted(allowed, reverse=True)[: policy.latest]


def plan(policy: Policy, folders: Set[int], broken: Set[int], serving: Set[int]) -> Changes:
    """A broken folder counts as absent. A version leaves only once all its successors serve."""
    wanted = aspired(policy, folders - broken)
    if load := [version for version in wanted if version not in serving]:
        return Changes(load, set())
    if not wanted and aspired(policy, folders):  # All are broken, and so displace nothing.
        return Changes([], set())
    return Changes([], set(serving) - set(wanted))


def place_labels(
    configured: Mapping[str, int], current: Mapping[str, int], serving: Set[int]
) -> dict[str, int]:
    """A label stays where it is until the version that it should move to is serving."""
    moved = {
        k: version if version in serving else current.get(k) for k, version in configured.items()
    }
    return {label: version for label, version in moved.items() if version is not None}
