"""TF Serving's and the Open Inference Protocol's bodies, for each kind of model."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support.graphs import save_perceptron
from tests.support.models import ask, call, compiled, load, load_model, people, records, table
from workers.dialects.arrays import LONG_BYTES
from workers.replica.jobs import Failure
from workers.runtimes.base import Runtime
from workers.signature import Signature, SignatureDef, Tensor


class Echo(Runtime):
    """Shaped like a SavedModel, with a signature for each dtype that gives back its input."""

    def __init__(self):
        def echo(*inputs, independent=False):
            return SignatureDef(inputs, inputs, "", independent)

        dtypes = ["bool", "bytes", "float16", "float32", "int32", "uint8", "uint64"]
        defs = {"serving_default": echo(Tensor("x", "float32", (None, 2)), independent=True)}
        defs |= {dtype: echo(Tensor("x", dtype, None)) for dtype in dtypes}
        defs["two"] = echo(Tensor("a", "int32", (None,)), Tensor("b_bytes", "bytes", (None,)))
        self.signature = Signature(
            interface="echo",
            layout="tensors",
            inputs=(),
            methods=dict.fromkeys(defs, ()),
            signature_defs=defs,
        ).for_method("serving_default")

    def run(self, method, inputs):
        return dict(inputs)


ECHO = Echo()


def outcome(reply):
    return f"{reply.status} {reply.message}" if isinstance(reply, Failure) else json.loads(reply)


def tfserving(runtime, **body):
    return outcome(call(runtime, json.dumps(body).encode(), "tfserving.predict"))


def infer(runtime, *inputs, **fields):
    tensors = [
        {"name": k, "datatype": kind, "shape": list(np.shape(v)), "data": v}
        for k, kind, v in inputs
    ]
    reply = outcome(call(runtime, json.dumps({"inputs": tensors, **fields}).encode(), "oip.infer"))
    if isinstance(reply, str):
        return reply
    return {
        each["name"]: np.reshape(each["data"], each["shape"]).tolist() for each in reply["outputs"]
    }


@pytest.mark.parametrize("padding", [0, LONG_BYTES])
@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("", '"instances": [[1, 0.2]]', '{"predictions":[[1.0,0.2]]}'),
        ("", '"inputs": [[0.33333334, 1111111]]', '{"outputs":[[0.33333334,1111111.0]]}'),
        ("", '"instances": [1, 2, 3], "other": 1', '{"predictions":[1.0,2.0,3.0]}'),
        ("", '"instances": [[NaN, -Infinity]]', '{"predictions":[[NaN,-Infinity]]}'),
        ("", '"instances": [[1, null]]', "null Type: Null is not of expected type: float"),
        ("", '"instances": [[1, true]]', "true Type: True is not of expected type: float"),
        (
            "",
            '"instances": [[1, 2], [3]]',
            "element: 1 of 'instances' list. Error: INVALID_ARGUMENT: Expecting tensor size: 2",
        ),
        ("", '"instances": [[[1, 2]], [[3], [4]]]', "Expecting shape [1,2] but got: [2,1]"),
        ("", '"instances": [{"x": 1}, 2]', "Expecting object but got list at item 1"),
        ("", '"instances": [1, {"x": 1}]', "Expecting value/list but got object at item 1"),
        ("", '"instances": [{"x": 1, "z": 2}]', "key: z of 'instances' list"),
        ("", '"inputs": [1, [2]]', "Encountered list at unexpected level: 1 expected < 1"),
        ("", '"inputs": [[1], 2]', "2 found at incorrect level"),
        ("", '"instances": 3', "to be an list/array"),
        ("", '"examples": []', "Missing 'inputs' or 'instances' key"),
        (7, '"instances": [1]', "'signature_name' key must be a string value"),
        ("float32", '"inputs": 2.5', '{"outputs":2.5}'),
        ("float32", '"inputs": [[], []]', '{"outputs":[[],[]]}'),
        ("int32", '"inputs": [1, 1.0]', "1.0 Type: Number is not of expected type: int32"),
        ("uint8", '"inputs": [300]', "is not of expected type: uint8"),
        ("uint64", '"inputs": [1, 18446744073709551615]', "[1,18446744073709551615]"),
        ("float16", '"inputs": [1]', "501 Conversion of JSON Value: 1 to type: half"),
        ("float16", '"instances": [1]', "400 Failed to process element: 0"),
        ("bytes", '"inputs": {"b64": "w6k="}', '{"outputs":"é"}'),
        ("bytes", '"inputs": [{"b64": "!"}]', "Unable to base64 decode"),
        ("bytes", '"inputs": [{"b64": "", "more": 1}]', "not formatted correctly for base64"),
        ("two", '"instances": [{"a": 1, "b_bytes": "b"}]', '[{"a":1,"b_bytes":{"b64":"Yg=="}}]'),
        ("two", '"inputs": {"a": 1, "b_bytes": [], "c": 0}', '{"outputs":{"a":1,"b_bytes":[]}}'),
        ("two", '"inputs": [1]', "inputs is a plain value/list"),
    ],
)
def test_a_saved_models_bodies(name, given, expected, padding):
    body = f'{{"signature_name": {json.dumps(name)}, {given}}}'.encode() + b" " * padding
    reply = call(ECHO, body, "tfserving.predict")
    assert expected in (outcome(reply) if isinstance(reply, Failure) else reply.decode())


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "FP32", "two"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "a", "b64"]), inner)
    ),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def mixed():
    frame, score = people()
    text = make_column_transformer((OneHotEncoder(), ["city", "plan"]), remainder="passthrough")
    return frame[:5], compiled(
        load_model(make_pipeline(text, LinearRegression()).fit(frame, score))
    )


@pytest.fixture(scope="module")
def unnamed(classifier):
    return compiled(load_model(classifier))


@settings(max_examples=400)
@given(json_values, st.lists(st.integers(-1, 3), max_size=3), st.data())
def test_any_body_gets_an_answer_or_a_refusal(mixed, unnamed, value, shape, data):
    key, datatype = (
        data.draw(st.sampled_from(["inputs", "instances"])),
        data.draw(st.sampled_from(["FP32", "BYTES"])),
    )
    padding = data.draw(st.sampled_from([b"", b" " * LONG_BYTES]))
    tensor = {"name": "x", "shape": shape, "datatype": datatype, "data": value}
    for runtime in (ECHO, mixed[1], unnamed):
        for verb, body in [
            ("tfserving.predict", {key: value}),
            ("oip.infer", {"inputs": [tensor]}),
            ("oip.infer", value),
            ("predict", {"instances": value, "signature_name": shape or ""}),
        ]:
            reply = call(runtime, json.dumps(body).encode() + padding, verb)
            assert isinstance(reply, bytes) or reply.status == 400


def test_named_columns_come_as_rows_or_one_by_one(mixed):
    frame, runtime = mixed
    expected, columns = ask(runtime, records(frame)), frame.to_dict("list")
    assert tfserving(runtime, instances=records(frame)) == {"predictions": expected}
    assert tfserving(runtime, inputs=columns | {"other": 1}) == {"outputs": expected}
    kinds = {"city": "BYTES", "plan": "BYTES", "member": "BOOL", "floor": "INT64"}
    tensors = [
        (name, kinds.get(name, "FP64"), values) for name, values in reversed(columns.items())
    ]
    assert infer(runtime, *tensors) == {"predict": expected}
    assert infer(runtime, *((k, kind, [[x] for x in v]) for k, kind, v in tensors)) == {
        "predict": expected
    }
    assert "missing field 'plan'" in infer(runtime, *tensors[1:])
    assert "Missing named input: city" in tfserving(runtime, inputs={"age": [1]})


@pytest.mark.parametrize("count", [1, 2, 300])
def test_a_matrix_may_have_any_name_and_a_method_is_a_signature(unnamed, count):
    rows = table(rows=count, width=3)[0].astype("f4").tolist()
    labels, shares = ask(unnamed, rows), ask(unnamed, rows, "predict_proba")
    assert (
        tfserving(unnamed, inputs=rows)
        == tfserving(unnamed, inputs={"input": rows})
        == {"outputs": labels}
    )
    assert tfserving(unnamed, instances=rows, signature_name="predict_proba") == {
        "predictions": shares
    }
    flat = {"name": "any", "datatype": "FP32", "shape": [count, 3], "data": np.ravel(rows).tolist()}
    assert outcome(call(unnamed, json.dumps({"inputs": [flat]}).encode(), "oip.infer"))[
        "outputs"
    ] == [{"name": "predict", "datatype": "BYTES", "shape": [count], "data": labels}]
    assert infer(unnamed, ("any", "FP64", rows), outputs=[{"name": "predict_proba"}]) == {
        "predict_proba": shares
    }


def test_a_network_and_a_predictor_answer_in_both(tmp_path):
    network, rows = load(save_perceptron(tmp_path / "m", (2, 3)).parent), [[1, 2.5], [0, 1]]
    assert tfserving(network, inputs={"x": rows}) == {"outputs": ask(network, rows)}
    assert infer(network, ("x", "FP32", rows)) == {"y": ask(network, rows)}
    (tmp_path / "adding.py").write_text(
        "class Adding:\n"
        "    def load(self, folder): pass\n"
        "    def predict(self, body):\n"
        "        return [{'sum': x['a'] + x['b'], 'by': 'é'} for x in body['instances']]"
    )
    predictor = load(tmp_path, predictor="adding.Adding")
    assert tfserving(predictor, instances=[{"a": 1, "b": 2}]) == {
        "predictions": [{"sum": 3, "by": "é"}]
    }
    assert tfserving(predictor, inputs={"a": [1], "b": [2]}) == {"outputs": [{"sum": 3, "by": "é"}]}
    assert infer(predictor, ("a", "INT8", [1, 2]), ("b", "FP32", [3, 4])) == {
        "sum": [4, 6],
        "by": ["é", "é"],
    }


@pytest.mark.parametrize(
    ("tensor", "binary", "cause"),
    [
        ({"data": [1, 2, 3]}, b"", "has 3 values, and the shape [1, 2]"),
        ({"data": [[1], [2]]}, b"", "nested as [2, 1]"),
        ({"data": [1, "two"]}, b"", "data[1]: expected a number"),
        ({"data": [1, 2], "datatype": "BF16"}, b"", "datatype of 'x' must be one of"),
        ({}, b"", "neither data nor binary_data_size"),
        ({"parameters": {"binary_data_size": 8}}, b"1234", "4 bytes left"),
        ({"parameters": {"binary_data_size": 7}}, b"1234567", "end inside a value"),
        (
            {"parameters": {"binary_data_size": 5}, "datatype": "BYTES"},
            b"\xff\0\0\0a",
            "end inside a value",
        ),
        ({"data": [1, 2]}, b"1234", "belong to no input"),
        ({"parameters": {"shared_memory_region": "r"}}, b"", "shared memory"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(tensor, binary, cause):
    text = json.dumps(
        {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32"} | tensor]}
    ).encode()
    assert cause in outcome(call(ECHO, text + binary, "oip.infer", "", "", "", str(len(text))))
