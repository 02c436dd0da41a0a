"""Attributions as bars in a terminal."""

import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import click

from roost.cli.output import printable, say

BAR_WIDTH = 40
NAME_WIDTH = 32


def show_explanations(reply: dict[str, Any], top: int) -> None:
    pairs = zip(reply["predictions"], reply["explanations"], strict=True)
    for row, (prediction, explanation) in enumerate(pairs):
        say(
            "\n" * bool(row) + f"Instance {row}: {json.dumps(prediction, ensure_ascii=False)[:200]}"
        )
        for attribution in explanation["attributions"]:
            say(_heading(attribution))
            _show_bars(_largest(attribution["featureAttributions"], top))


def _heading(attribution: dict[str, Any]) -> str:
    which = attribution.get("outputDisplayName") or ",".join(
        map(str, attribution.get("outputIndex", ()))
    )
    output = attribution["outputName"] + f"[{which}]" * bool(which)
    start, end = (float(attribution[f"{side}OutputValue"]) for side in ("baseline", "instance"))
    error = float(attribution["approximationError"])
    how = f"approximation error {error:.1%}" if error else "exact"
    return f"{output}: {start:.4g} at the baseline, {end:.4g} here ({how})"


def _largest(attributions: dict[str, Any], top: int) -> list[tuple[str, float]]:
    flat = [pair for name, value in attributions.items() for pair in _flatten(name, value)]
    flat.sort(key=lambda pair: -abs(pair[1]))
    if len(rest := flat[top:]) > 1:
        return [*flat[:top], (f"{len(rest):,} others", sum(value for _, value in rest))]
    return flat


def _flatten(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}.{key}", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}[{index}]", item)
    else:
        yield name, float(value)


def _show_bars(bars: list[tuple[str, float]]) -> None:
    """Each grows from one axis: to the left if it is negative."""
    finite = [value if math.isfinite(value) else 0 for _, value in bars]
    low, high = min(0, *finite), max(0, *finite)
    scale = BAR_WIDTH / ((high - low) or 1)
    block, axis = "█│" if "utf" in (sys.stdout.encoding or "").lower() else "#|"
    names = [" ".join(printable(name).split())[:NAME_WIDTH] for name, _ in bars]
    width = max(map(len, names))
    for name, (_, value), size in zip(names, bars, finite, strict=True):
        bar = block * round(abs(size) * scale)
        left = click.style((bar if size < 0 else "").rjust(round(-low * scale)), fg="blue")
        right = click.style(bar, fg="red") if size > 0 else ""
        click.echo(f"  {name:<{width}}  {value:>+11.4g}  {left}{axis}{right}")
