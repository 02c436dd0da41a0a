import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from workers.dialects import json_text
from workers.dialects.arrays import LONG_BYTES
from workers.dialects.vertex import VertexDialect
from workers.errors import BadRequest
from workers.signature import Field, Signature


def dialect(layout, *inputs, named=True):
    methods = {"predict": (), "predict_proba": ()}
    return VertexDialect(
        Signature(interface="test", layout=layout, inputs=inputs, named=named, methods=methods)
    )


COLUMNS = dialect("columns", Field("a", "float64"), Field("b", "float64"))
MATRIX = dialect("tensors", Field("x", "float32", (2,)))
MIXED = dialect("tensors", Field("id", "int64"), Field("grid", "float32", (None, 2)))


def decode(codec, body):
    method, inputs = codec.decode(body if isinstance(body, bytes) else json.dumps(body).encode())
    return method, codec.stack(inputs) if isinstance(inputs, list) else inputs


def outcome(read, body):
    try:
        method, inputs = read(body)
    except BadRequest as error:
        return str(error)
    return method, {
        name: (a.dtype, repr((a if a.dtype == object else a + 0).tolist()))
        for name, a in inputs.items()
    }


numbers = st.floats() | st.integers(-(2**70), 2**70) | st.floats(width=32, allow_nan=False)
oddities = st.sampled_from([None, True, "NaN", "1", "[", "ab", [], [1], [1, 2], [[1, 2]], {}])
good_rows = st.lists(numbers, min_size=2, max_size=2)
any_rows = good_rows | oddities | st.lists(numbers | oddities, max_size=4)
extras = st.sampled_from([{}, {}, {"other": [[1, 2]]}]) | st.fixed_dictionaries(
    {"parameters": st.sampled_from([None, {"method": "predict_proba"}, [1], {"k": [1]}])}
)


@settings(max_examples=1500)
@given(
    codec=st.sampled_from([COLUMNS, MATRIX]),
    instances=st.lists(good_rows, max_size=4) | st.lists(any_rows, max_size=4) | oddities,
    extra=extras,
    padding=st.sampled_from([0, LONG_BYTES]),
)
def test_the_quick_paths_agree_with_the_general_one(codec, instances, extra, padding):
    body = json.dumps({"instances": instances, **extra}).encode() + b" " * padding
    assert outcome(lambda b: decode(codec, b), body) == outcome(codec.decode_generally, body)


dtypes = st.sampled_from(["float64", "int8", "uint64", "bool", "string", "any"])
cells = numbers | oddities | st.integers(-1, 2) | st.just(3.0)


@settings(max_examples=1000)
@given(st.lists(st.tuples(dtypes, st.booleans()), min_size=1, max_size=2), st.data())
def test_the_quick_path_agrees_on_typed_columns(kinds, data):
    fields = [Field(f"c {at}", dtype, categorical=flag) for at, (dtype, flag) in enumerate(kinds)]
    codec, row = dialect("columns", *fields), st.fixed_dictionaries({f.name: cells for f in fields})
    instances = data.draw(st.lists(row | row.map(lambda r: [*r.values()]), min_size=1, max_size=2))
    body = json.dumps({"instances": instances}).encode()
    assert outcome(lambda b: decode(codec, b), body) == outcome(codec.decode_generally, body)


@pytest.mark.parametrize("padding", [0, LONG_BYTES])
@pytest.mark.parametrize(
    ("instances", "message"),
    [
        ("[[1, 2], [3]]", "instances[1]: expected 2 values, got 1"),
        ("[[1, 2, 3], [4]]", "instances[0]: expected 2 values, got 3"),
        ("[[1, [2]]]", "instances[0][1] (b): expected a number, got a list"),
        ("[[[1, 2], []]]", "instances[0][0] (a): expected a number, got a list"),
        ('[[1, 2], ["3", 4]]', "instances[1][0] (a): expected a number, got the text '3'"),
        ("[1, 2]", "instances[0]: expected a list of 2 values, got 1"),
        ('[{"a": 1}]', "instances[0]: missing field 'b'"),
        ('[{"a": 1, "bb": 2}]', "instances[0]: missing field 'b'; unknown field 'bb'"),
        ("[]", "must hold 1 to 1,000,000 instances, got 0"),
        ("{}", '"instances" must be a list, got an object'),
        ("[[1, 2]", "not valid JSON"),
        ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
        (f"[[1, {'9' * 400}]]", "instances[0][1] (b): expected a number"),
        ('[[1, 2]], "parameters": {"method": "fit"}', "this model has predict, predict_proba"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_located(instances, message, padding):
    with pytest.raises(BadRequest, match=re.escape(message)):
        decode(COLUMNS, b'{"instances": %s}%s' % (instances.encode(), b" " * padding))


def test_every_spelling_of_missing():
    _, inputs = decode(COLUMNS, b'{"instances": [[null, "NaN"], [NaN, "-Infinity"]]}')
    np.testing.assert_equal(inputs["float64"], [[np.nan, np.nan], [np.nan, -np.inf]])


def test_the_order_of_keys_means_nothing():
    _, inputs = decode(COLUMNS, {"instances": [{"a": 1, "b": 2}, {"b": 2, "a": 1}]})
    assert inputs["float64"].tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    ("given_id", "expected"), [(3.0, 3), (2**53 + 1, 2**53 + 1), (str(2**63 - 1), 2**63 - 1)]
)
def test_integers_are_exact(given_id, expected):
    _, inputs = decode(MIXED, {"instances": [{"id": given_id, "grid": [[1, 2]]}]})
    assert inputs["id"].tolist() == [expected]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"id": 3.5, "grid": [[1, 2]]}, "instances[1].id: expected an integer, got 3.5"),
        ({"id": 2**63, "grid": [[1, 2]]}, "instances[1].id: expected an integer from"),
        ({"id": 1, "grid": [[1, "x"]]}, "instances[1].grid[0][1]: expected a number"),
        ({"id": 1, "grid": [[1, 2], [3, 4]]}, "instances[1].grid: expected 1 values, got 2"),
    ],
)
def test_bad_tensors_are_located(second, message):
    with pytest.raises(BadRequest, match=re.escape(message)):
        decode(MIXED, {"instances": [{"id": 1, "grid": [[1, 2]]}, second]})


@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i8", "u1", "?"]), arrays.array_shapes(max_dims=3)
    ),
    st.booleans(),
)
def test_outputs_are_strict_json_that_round_trips(array, strided):
    array = array.T if strided else array
    (body,) = COLUMNS.encode({"y": array}, [SimpleNamespace(rows=len(array))])
    found = json.loads(body, parse_constant=pytest.fail)["predictions"]
    assert b"null" not in body
    np.testing.assert_equal(np.array(found, object).astype(array.dtype), array)


def test_several_outputs_make_an_object_for_each_row():
    outputs = {"label": np.array(["null", "b"], object), "p": np.float32([[0.1], [np.inf]])}
    assert COLUMNS.encode(outputs, [SimpleNamespace(rows=1)] * 2) == [
        b'{"predictions":[{"label":"null","p":[0.1]}]}',
        b'{"predictions":[{"label":"b","p":["Infinity"]}]}',
    ]


@given(
    arrays.arrays(
        st.sampled_from(["f4", "f8", "i8", "?"]),
        arrays.array_shapes(max_dims=3, min_side=0, max_side=4),
    ),
    st.booleans(),
)
def test_a_reply_is_the_same_whether_its_row_was_written_alone_or_with_others(rows, bare_nan):
    alone = [json_text.write({"k": rows[at : at + 1]}, bare_nan) for at in range(len(rows))]
    assert json_text.write_each(b"k", rows, [1] * len(rows), bare_nan) == alone
