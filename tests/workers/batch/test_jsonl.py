"""The quick reader of keyed numbers, against the reader of any lines."""

import json
import tempfile
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing.replicas import SIGNATURES
from workers.batch import jsonl
from workers.batch.spec import Batch, Shaping
from workers.dialects.vertex import VertexDialect
from workers.errors import BadRequest

SIGNATURE = SIGNATURES["floats"]
_cells = st.floats() | st.integers(-(2**70), 2**70) | st.sampled_from([None, "NaN", True, [1]])
_keys = st.integers() | st.text(max_size=3) | st.none() | st.lists(st.integers(), max_size=2)
_objects = st.fixed_dictionaries(
    {"id": _keys, "a": _cells, "c": st.floats(-9, 9)}, optional={"b": st.integers(), "d": _cells}
)
_lines = _objects.flatmap(lambda own: st.permutations([*own.items()])).map(dict).map(json.dumps)


def read(text):
    batch = Batch("jsonl", "jsonl", Shaping(key_field="id"), SIGNATURE, None, False, 0)
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        (piece,) = jsonl.cut(file.name, "in", 1 << 20, batch)
        (chunk,) = jsonl.read(piece, batch)
    return chunk


def meaning(chunk):
    body = b'{"instances":%s}' % chunk.instances(0, len(chunk.sound))
    try:
        numbers = repr(VertexDialect(SIGNATURE).decode_generally(body)[1]["float64"].tolist())
    except BadRequest as error:
        numbers = str(error)
    return numbers, chunk.labels(chunk.sound), list(map(chunk.where, chunk.sound)), chunk.faults


@given(st.lists(_lines | st.just(" "), min_size=1, max_size=2), st.sampled_from(["", "\n", "\r\n"]))
def test_both_readers_find_the_same_rows(lines, ending):
    text = "\n".join(lines) + ending
    with patch.object(jsonl.Numbers, "of", return_value=None):
        expected = meaning(read(text))
    assert meaning(read(text)) == expected


def test_sound_lines_become_a_matrix_in_the_models_order():
    chunk = read('{"c": 3, "id": "x", "a": 1.5, "b": null}\r\n{"id": 7, "a": 4, "b": 5, "c": 6}\n')
    np.testing.assert_array_equal(chunk.matrix, [[1.5, np.nan, 3], [4, 5, 6]])
    assert chunk.labels([0, 1]) == [b'{"key":"x"', b'{"key":7']
