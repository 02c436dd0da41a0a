"""Texts of similar length run together, so that little of the work is padding."""

from collections.abc import Iterator, Sequence

TOKEN_BUDGET = 1024
"""Counting padding. On a CPU a larger batch is no quicker, and falls out of the cache."""

MAX_PADDING = 32
"""Tokens. To pad fewer costs less than one more call does."""

MAX_ROWS = 1024


def packs(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The positions of each batch's texts, the longest first."""
    pack: list[int] = []
    padding = 0
    for position in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if pack:
            width = lengths[pack[0]]
            padding += width - lengths[position]
            if padding > MAX_PADDING or width * (len(pack) + 1) > TOKEN_BUDGET:
                yield pack
                pack, padding = [], 0
        pack.append(position)
    if pack:
        yield pack
