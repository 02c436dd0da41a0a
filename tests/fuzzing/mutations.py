"""Small changes to an input. Those to JSON keep it JSON, so that they get past the parser."""

import json
import random
import zlib
from contextlib import suppress
from itertools import pairwise

_VALUES = [
    *(None, True, False, 0, -1, 1, 2, 3, 0.5, -0.0, 3.0, 300, 2**31, 2**53 + 1, 2**63, 2**64),
    *(10**400, 1e39, 1e308, float("nan"), float("-inf")),
    *("", "a", "3", "NaN", "[", "é", "\0", "\ud800", "2024-02-29", "0001-01-01T00:00+23:00"),
    *([], [[]], [1], [1, 2.5, 3], {}, {"b64": "/w=="}, {"b64": "é"}),
]
_BYTES = [b"\0", b"\xff", b"\xff" * 4, b"\x7f\xff\xff\xff", b"\r\n", b"\n", b" ", b"9" * 25, b"-"]


def mutate(data, target, chance):
    with suppress(RecursionError, ValueError):
        if chance.random() < 0.85:
            holder = [json.loads(data)]
            _change_a_value(holder, [word.decode("latin-1") for word in target.words], chance)
            return json.dumps(holder[0]).encode()
    other = chance.choice(target.seeds)
    start, at = chance.randint(0, len(data)), chance.randint(0, len(other))
    end = start + chance.choice([0, 0, 1, 1, 2, 4, 12])
    new = [
        b"",
        chance.randbytes(1),
        chance.choice(_BYTES),
        *(chance.choice(target.words or _BYTES) for _ in range(3)),
        other[at : at + chance.choice([4, 40, 400])],
        data[start:end] * chance.choice([2, 3, 40]),
    ]
    return data[:start] + chance.choice(new) + data[end:]


def _places(holder):
    for key in range(len(holder)) if type(holder) is list else holder:
        yield holder, key
        if type(holder[key]) in (dict, list):
            yield from _places(holder[key])


def _change_a_value(root, words, chance):
    places = list(_places(root))
    (holder, key), (source, other) = chance.choice(places), chance.choice(places)
    word, old = chance.choice(words or ["a"]), holder[key]
    new = chance.choice([*chance.sample(_VALUES, 5), word, source[other], [old], [old, old]])
    new = json.loads(json.dumps(new))
    match chance.randrange(6 if holder is not root else 1):
        case 3:
            del holder[key]
        case 4 if type(holder) is list:
            holder.insert(key, new)
        case 4:
            holder[word] = new
        case 5 if type(holder) is dict:
            holder[word] = holder.pop(key)
        case _:
            holder[key] = new


def seeded_inputs(target, seed=0):
    chance = random.Random(seed)
    for _ in range(target.seeded_runs):
        data = chance.choice(target.seeds)
        for _ in range(chance.choice([1, 1, 2, 4])):
            data = mutate(data, target, chance)
        yield data


def cut_up(data):
    """In pieces, at places that the data itself decides, so that a failure can be had again."""
    chance = random.Random(zlib.crc32(data))
    cuts = {chance.randint(0, len(data)) for _ in range(chance.choice([1, 3, 30]))}
    return [data[start:end] for start, end in pairwise(sorted({0, *cuts, len(data)}))]
