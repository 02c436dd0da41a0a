"""Traffic splits: whole percents by deployed model id."""

from collections.abc import Collection, Mapping

from endpoints.errors import ApiError, Code, failed_precondition, invalid

NEW_MODEL = "0"
"""In a deploy's split, the model that is being deployed."""

Split = dict[str, int]


def check_split(split: Mapping[str, int], deployed: Collection[str]) -> None:
    if unknown := sorted(set(split) - set(deployed)):
        raise invalid(f"trafficSplit names {unknown[0]!r}, which is not deployed on this endpoint.")
    if split and sum(split.values()) != 100:
        raise invalid(f"trafficSplit must sum to 100, not {sum(split.values())}.")


def after_deploy(current: Split, asked: Split, new_id: str, deployed: Collection[str]) -> Split:
    split = {new_id if key == NEW_MODEL else key: percent for key, percent in asked.items()}
    check_split(split, [*deployed, new_id])
    return split or current


def shares(split: Split) -> Split:
    """The part of a split that gives traffic to models which are already deployed."""
    return {key: percent for key, percent in split.items() if percent and key != NEW_MODEL}


def check_still_current(asked: Split, before: Split, now: Split) -> None:
    """A deploy's split is worked out from the one before. It must not undo a change made since."""
    if shares(asked) and shares(before) != shares(now):
        raise ApiError(Code.ABORTED, "The traffic split changed during the deploy: deploy again.")


def after_undeploy(current: Split, asked: Split, leaving: str, deployed: Collection[str]) -> Split:
    staying = set(deployed) - {leaving}
    split = dict(asked or current)
    if split.pop(leaving, 0) and staying:
        raise failed_precondition(
            f"Deployed model {leaving} still takes traffic: give its share to another first."
        )
    check_split(split, staying)
    return split


def share_out(split: Mapping[str, int], total: int) -> Split:
    """The same proportions, summing to `total`. The largest remainders are rounded up."""
    whole = sum(split.values())
    parts = {key: percent * total // whole for key, percent in split.items()}
    by_remainder = sorted(split, key=lambda key: -(split[key] * total % whole))
    for key in by_remainder[: total - sum(parts.values())]:
        parts[key] += 1
    return parts
