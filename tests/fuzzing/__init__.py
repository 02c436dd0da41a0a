"""Fuzz targets for the parsers that Roost has of its own.

`python -m tests.fuzzing NAME` runs one under atheris, and `test_targets.py` runs each briefly from
a fixed seed. An input that once failed stays among its target's `findings`.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple


class Target(NamedTuple):
    check: Callable[[bytes], None]
    """It raises if a property does not hold for the input."""
    seeds: Sequence[bytes]
    words: Sequence[bytes] = ()
    """What is worth putting into an input."""
    findings: Sequence[bytes] = ()
    seeded_runs: int = 300


MODULES = {
    **dict.fromkeys(["vertex", "tfserving", "open_inference", "direct", "text"], "json_bodies"),
    **dict.fromkeys(["binary_tensors", "protos", "npy", "csv", "grpc_values"], "other_bodies"),
    **dict.fromkeys(["batch_csv", "batch_jsonl"], "batch_files"),
    **dict.fromkeys(["link", "http", "inflate"], "wires"),
    **dict.fromkeys(["grpc_frames", "grpc_messages"], "grpc_calls"),
    **dict.fromkeys(["lists", "uploads"], "control"),
}


def target_called(name):
    return getattr(import_module(f"tests.fuzzing.{MODULES[name]}"), name.upper())
