"""The quick way to read CSV that has no quotes, and as many cells on every line.

It never explains a fault. Whatever it does not accept is read again as a sheet.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from workers.dialects import arrays
from workers.tensors import Array

_LINE_FEED, _COMMA, _ZERO = b"\n,0"


class Grid:
    def __init__(self, text: bytes, ends: Array) -> None:
        """`ends` has the place of the mark after each cell, by line and column."""
        self._text = text
        self._ends = ends
        self._sizes = np.diff(ends.ravel(), prepend=-1).reshape(ends.shape) - 1
        self.height, self.width = ends.shape

    @classmethod
    def of(cls, text: bytes, separator: str) -> "Grid | None":
        text = (text.replace(b"\r\n", b"\n") if b"\r" in text else text).rstrip(b"\n") + b"\n"
        if any(mark in text for mark in (b'"', b"\r", b"\0")):
            return None
        codes = np.frombuffer(text, np.uint8)
        is_line_end = codes == _LINE_FEED
        ends = np.flatnonzero(is_line_end | (codes == ord(separator)))
        width, spare = divmod(len(ends), np.count_nonzero(is_line_end))
        if spare or not is_line_end[ends[width - 1 :: width]].all():
            return None
        return cls(text, ends.reshape(-1, width))

    def cells(self, lines: Sequence[int], column: int) -> list[str]:
        ends, text = self._ends[lines, column], self._text
        spans = zip((ends - self._sizes[lines, column]).tolist(), ends.tolist(), strict=True)
        return [text[start:end].decode().lstrip(" ") for start, end in spans]

    def numbers(self, columns: Sequence[int]) -> Array | None:
        """An empty cell is NaN. A line of nothing else may be no row at all, so that gives None."""
        wanted, order = np.unique(columns, return_inverse=True)
        sizes = self._sizes[:, wanted]
        if (is_empty := sizes == 0).all(axis=1).any():
            return None
        codes = np.frombuffer(self._text, np.uint8).copy()
        codes[self._ends] = _COMMA
        if len(wanted) < self.width:
            is_kept = np.tile(np.isin(np.arange(self.width), wanted), self.height)
            codes = codes[is_kept.repeat(self._sizes.ravel() + 1)]
        if is_empty.any():
            codes = np.insert(codes, np.cumsum(sizes + 1)[is_empty.ravel()] - 1, _ZERO)
        if (flat := _floats_in(codes[:-1].tobytes())) is None or flat.size != sizes.size:
            return None
        found: Array = np.where(is_empty, np.nan, flat.reshape(sizes.shape)).take(order, axis=1)
        return found


def _floats_in(listed: bytes) -> Array | None:
    found = None if b"[" in listed else arrays.parse(b"[%s]" % listed)
    if type(found) is np.ndarray:
        return found
    with suppress(ValueError):  # Python takes more spellings than JSON, such as .5 and nan.
        return np.array(list(map(float, listed.split(b","))))
    return None
