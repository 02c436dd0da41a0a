"""Reads a long JSON body with each rectangular list of numbers as one array, and no Python floats.

simdjson flattens any nesting without a word, so each array's shape has to be proved apart.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import simdjson

from workers.tensors import Array

LONG_BYTES = 4096
"""From here on, it pays to read numbers straight into an array."""

# A parser keeps the memory of the largest body it has read, so large bodies get their own.
_SHARED_PARSER_BYTES = 4 << 20
_shared_parser = simdjson.Parser()

SLICE_BYTES = 1 << 18
_ROW = re.compile(rb"\s*\[\s*[-0-9]")
_BETWEEN_ROWS = re.compile(rb"\]\s*,")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))


def parse(body: bytes) -> Any:
    """None if the body is short, or is better left to a parser that can say what is wrong.

    An array is only ever a value in an object.
    """
    if len(body) < LONG_BYTES:
        return None
    if len(body) > 2 * SLICE_BYTES and (found := _in_slices(body)):
        return found
    return _whole(body)


def _whole(body: bytes) -> Any:
    reading = _Reading()
    try:
        parser = _shared_parser if len(body) <= _SHARED_PARSER_BYTES else simdjson.Parser()
        value = reading.read(parser.parse(body))
    except (LookupError, RuntimeError, TypeError, ValueError):
        return None
    return value if reading.is_true_to(body) else None


def _in_slices(body: bytes) -> dict[str, Any] | None:
    """For an object whose one list is a matrix. Read whole, that takes ten times its size."""
    start, end = body.find(b"[") + 1, body.rfind(b"]")
    if not (0 < start < end and _ROW.match(body, start)):
        return None
    if type(rest := _whole(body[:start] + body[end:])) is not dict:
        return None
    keys = [key for key, value in rest.items() if type(value) is list]
    slices = _slices_of(body, start, end)
    if not keys or (first := next(slices)) is None:
        return None
    # Room for as many numbers as the text could spell. What is not written takes no memory.
    flat, filled = np.empty((end - start) // 2, first.dtype), 0
    for rows in chain([first], slices):
        if rows is None or rows.shape[1] != first.shape[1]:
            return None
        if rows.dtype.kind == "f" and flat.dtype.kind == "i":
            flat = flat.view(rows.dtype)
            flat[:filled] = flat[:filled].view(first.dtype).copy()
        flat[filled : (filled := filled + rows.size)] = rows.reshape(-1)
    return {**rest, keys[0]: flat[:filled].reshape(-1, first.shape[1])}


def _slices_of(body: bytes, start: int, end: int) -> Iterator[Array | None]:
    while start <= end:
        cut = _BETWEEN_ROWS.search(body, start + SLICE_BYTES, end)
        stop = cut.end() - 1 if cut else end
        rows = _whole(b"[%s]" % memoryview(body)[start:stop])
        yield rows if type(rows) is np.ndarray and rows.ndim == 2 else None
        start = stop + 1


class _Reading:
    def __init__(self) -> None:
        self._brackets = 0
        self._deep_shapes: list[list[int]] = []

    def read(self, node: Any) -> Any:
        if type(node) is simdjson.Object:
            if len(keys := list(node)) > 256:
                raise ValueError("Each key would be searched for")
            if len({*keys}) < len(keys):
                raise ValueError("Of a repeated key it would find the first, and others the last")
            return {key: self.read(node[key]) for key in keys}
        if type(node) is not simdjson.Array:
            self._brackets += node.count("[") if type(node) is str else 0
            return node
        shape: list[int] = []
        first: Any = node
        while type(first) is simdjson.Array and (size := len(first)):
            shape.append(size)
            first = first[0]
        if type(first) in (float, int):
            return self._array(node, shape, type(first) is int)
        self._brackets += 1
        if np.ndarray in map(type, items := [self.read(item) for item in node]):
            raise ValueError("Only some of its lists are of numbers")
        return items

    def _array(self, node: Any, shape: list[int], starts_whole: bool) -> Array:
        if len(shape) == 2 and set(map(len, node)) != {shape[1]}:
            raise ValueError("It is ragged")
        if len(shape) > 2:  # Too many small lists to visit.
            self._deep_shapes.append(shape)
        self._brackets += sum(math.prod(shape[:depth]) for depth in range(len(shape)))
        with suppress(RuntimeError, TypeError, ValueError):
            if starts_whole:
                return np.frombuffer(node.as_buffer(of_type="i"), np.int64).reshape(shape)
        return np.frombuffer(node.as_buffer(of_type="d")).reshape(shape)

    def is_true_to(self, body: bytes) -> bool:
        """Whether the body has only the lists that were counted, and each deep one's structure."""
        text = body.translate(None, _ALL_BUT_STRUCTURE) if self._deep_shapes else body
        end = 0
        for shape in self._deep_shapes:
            structure = b""
            for size in reversed(shape):
                structure = b"[%s]" % b",".join([structure] * size)
            # Searched for by its start, since a search for all of it would first study all of it.
            start = text.find(structure[:64], end)
            if start < 0 or not text.startswith(structure, start):
                return False
            end = start + len(structure)
        return bool(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("[")) == self._brackets)
