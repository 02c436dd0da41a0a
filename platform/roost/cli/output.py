"""What commands print: results on standard output, progress on standard error."""

import itertools
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click
import msgspec

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SPINNER = "|/-\\"


def printable(text: str) -> str:
    """Names and logs are other people's text, and must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub("?", text)


def say(text: str) -> None:
    click.echo(printable(text))


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def show_json_list(items: Iterable[Any]) -> None:
    """Of the API's resources, which hold no NaN. Python's own indenting is far slower."""
    click.echo(msgspec.json.format(json.dumps(list(items)), indent=2))


def show_table(
    items: Sequence[Any], columns: Mapping[str, Callable[[Any], Any]], if_empty: str
) -> None:
    if not items:
        say(if_empty)
        return
    rows = [list(columns), *([str(cell(item)) for cell in columns.values()] for item in items)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


@contextmanager
def progress(label: str, detail: Callable[[], str] = str) -> Iterator[None]:
    """A spinner with the time so far on a terminal, and one plain line anywhere else."""
    if not sys.stderr.isatty():
        click.echo(f"{label}...", err=True)
        yield
        return
    started, done = time.monotonic(), threading.Event()

    def draw(mark: str) -> None:
        line = f"{mark} {label} {detail()}".rstrip()
        click.echo(f"\r\x1b[K{line} ({time.monotonic() - started:.1f} s)", nl=False, err=True)

    def spin() -> None:
        for mark in itertools.cycle(_SPINNER):
            draw(mark)
            if done.wait(0.1):
                return

    spinner = threading.Thread(target=spin, daemon=True)
    spinner.start()
    try:
        yield
    finally:
        done.set()
        spinner.join()
        draw("-")
        click.echo(err=True)
