"""The quick reader of long bodies must give what a plain parser does, or nothing."""

import json
from unittest.mock import patch

import numpy as np
import simdjson
from hypothesis import given, settings
from hypothesis import strategies as st

from workers.dialects import arrays, codec
from workers.tensors import of_objects

PADDING = b" " * arrays.LONG_BYTES


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    return (
        [as_lists(item) for item in value]
        if isinstance(value, list)
        else np.asarray(value).tolist()
    )


@st.composite
def nearly_rectangular(draw):
    """Nested lists of numbers, in which a few elements may have moved to another list."""
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    value = np.arange(np.prod(shape)).reshape(shape).tolist()

    def lists_in(part):
        return [part, *(each for item in part if isinstance(item, list) for each in lists_in(item))]

    for _ in range(draw(st.integers(0, 2))):
        source = draw(st.sampled_from([each for each in lists_in(value) if each] or [[0]]))
        moved = source.pop()
        target = draw(st.sampled_from(lists_in(value)))
        target.insert(
            draw(st.integers(0, len(target))), draw(st.sampled_from([moved, [moved], 0.5]))
        )
    return value


@settings(max_examples=1500)
@given(
    st.dictionaries(st.sampled_from("ab["), nearly_rectangular() | st.text("[],")), st.booleans()
)
def test_a_ragged_list_is_never_read_as_an_array(document, indent):
    found = arrays.parse(json.dumps(document, indent=indent or None).encode() + PADDING)
    assert found is None or as_lists(found) == document


@settings(max_examples=500)
@given(
    st.dictionaries(st.sampled_from("ab["), nearly_rectangular() | st.text("[],1"), max_size=2),
    st.booleans(),
    st.integers(1, 12),
    st.sampled_from(["]]", "],]", "]],[[1]]"]),
)
def test_a_body_read_in_slices_is_read_the_same(document, indent, slice_bytes, ending):
    text = json.dumps(document, indent=indent or None).replace("]]", ending)
    with patch.object(arrays, "SLICE_BYTES", slice_bytes):
        found = arrays.parse(text.encode() + PADDING)
    assert found is None or as_lists(found) == json.loads(text)


def test_a_large_matrix_is_read_in_slices():
    rows = np.random.default_rng(0).normal(size=(40_000, 3))
    rows[:30_000] = rows[:30_000].round()
    text = json.dumps({"a": {"b": 1}, "instances": rows.tolist(), "z": 2}).replace(".0,", ",")
    with patch.object(arrays, "_shared_parser", simdjson.Parser(2 * arrays.SLICE_BYTES)):
        assert as_lists(arrays.parse(text.encode())) == json.loads(text)


def test_images_are_read_as_arrays_wherever_they_are():
    image = np.random.default_rng(0).integers(2**62, size=(9, 8, 3))
    body = {
        "instances": [{"tag": "a[0]", "image": image.tolist(), "mask": (image / 3).tolist()}] * 2
    }
    _, second = arrays.parse(json.dumps(body).encode())["instances"]
    assert second["image"].dtype == np.int64
    assert (second["image"] == image).all()
    assert (second["mask"] == image / 3).all()


@given(
    st.sampled_from(sorted(codec.WIRE_TYPES)),
    st.lists(st.binary(max_size=9), max_size=5),
    st.integers(0, 3),
)
def test_bytes_round_trip_at_any_alignment(dtype, strings, offset):
    array = of_objects(strings) if dtype == "bytes" else np.array([len(s) for s in strings], dtype)
    found = codec.from_bytes(memoryview(b"x" * offset + codec.to_bytes(array))[offset:], dtype, "")
    assert (found.dtype, found.tolist(), found.flags.aligned) == (array.dtype, array.tolist(), True)
