"""How much text a model is given at once, and which texts run together."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from workers.tensors import Tensors
from workers.texts import Pictured

TOKEN_BUDGET = 1024
"""Counting padding. On a CPU a larger batch is no quicker, and falls out of the cache."""

MAX_PADDING = 32
"""Tokens. To pad fewer costs less than one more call does."""

MAX_ROWS = 1024
CALL_OPERATIONS = 3e11
CALL_CHARACTERS = 2e6
CALL_IMAGES = 4
"""Each is a few seconds of one core, or of fetching. Other callers wait for no more than that."""

_SPARE_TOKENS = 8


def weights(inputs: Tensors, parameters: int, max_tokens: int) -> list[float]:
    """Each row's share of a call. `parameters` leaves out embeddings, which cost nothing to run."""

    def weight(row: tuple[Any, ...]) -> float:
        if type(row[0]) is Pictured:
            return 1 / CALL_IMAGES
        characters = sum(map(len, row))
        tokens = min(max_tokens, characters / 3 + 2)
        return 2 * parameters * tokens / CALL_OPERATIONS + characters / CALL_CHARACTERS

    return list(map(weight, zip(*inputs.values(), strict=True)))


def clipped(pairs: list[tuple[str, str]], tokenizer: Any, max_tokens: int) -> list[tuple[str, str]]:
    """Without what truncation would drop anyway. `tokenizer` must not itself truncate.

    To truncate a pair, a tokenizer crosses every piece left over of one with every piece of the
    other: a gigabyte for 32 KB. The longer stays the longer, since it gets the odd token.
    """

    @cache
    def ends(text: str) -> list[int]:
        return [end for _, end in tokenizer.encode(text, add_special_tokens=False).offsets]

    def clip(text: str, is_longer: bool) -> str:
        kept = max_tokens + _SPARE_TOKENS * (1 + is_longer)
        return text[: ends(text)[kept]] if len(ends(text)) > kept else text

    return [
        (clip(query, longer := len(ends(query)) > len(ends(text))), clip(text, not longer))
        if len(query) > max_tokens
        else (query, text)
        for query, text in pairs
    ]


def packs(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The positions of each batch's texts, the longest first. Little of a batch is padding."""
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
