"""Whether one version can take another's requests, as far as their signatures show."""

from collections.abc import Mapping
from typing import Any

Signature = Mapping[str, Any]
"""As a version stores it."""


def breaking_change(current: Signature, candidate: Signature) -> str:
    """Why the candidate would refuse or misread the current model's requests, or "".

    It says nothing across layouts, or of a predictor or a server, where only requests can tell.
    """
    if "body" in (layouts := {current["layout"], candidate["layout"]}):
        return ""
    if current.get("task") != candidate.get("task"):
        return "It has another task than the current model."
    if len(layouts) > 1:
        return ""
    ours, theirs = current["inputs"], candidate["inputs"]
    if len(ours) != len(theirs):
        return f"Its number of inputs is {len(theirs):,}, and was {len(ours):,}."
    if layouts == {"tensors"}:
        return _change_of_tensors(ours, theirs)
    if current.get("named", True) and candidate.get("named", True):
        # The order counts too, since a caller may send each row as a list.
        for number, (our, their) in enumerate(zip(ours, theirs, strict=True), 1):
            if our["name"] != their["name"]:
                return f"Its input {number} is {their['name']!r}, and was {our['name']!r}."
    return ""


def _change_of_tensors(ours: list[Any], theirs: list[Any]) -> str:
    """Callers name tensors only where there are several."""
    by_name = {their["name"]: their for their in theirs}
    for our in ours:
        if not (their := theirs[0] if len(theirs) == 1 else by_name.get(our["name"])):
            return f"It has no input {our['name']!r}."
        before, now = our.get("shape", ()), their.get("shape", ())
        sizes = zip(before, now, strict=False)
        if len(before) == len(now) and any(old and new and old != new for old, new in sizes):
            return f"Its input {their['name']!r} has the shape {list(now)}, and had {list(before)}."
    return ""
