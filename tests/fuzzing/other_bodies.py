"""Bodies that are not JSON. Where one has a meaning, it is that of the same rows in JSON."""

import io
import json
import struct
from contextlib import suppress

import numpy as np
from google.protobuf import struct_pb2
from google.protobuf.message import DecodeError

from endpoints.errors import ApiError
from roost.gateway.grpc import values
from tests.fuzzing import Target
from tests.fuzzing.replicas import SIGNATURES, assert_same, outcome, with_small_limits
from workers.dialects import codec
from workers.dialects.tfserving.protos import messages
from workers.errors import BadRequest


@with_small_limits
def _check_binary_tensors(data):
    """The input is the JSON, a line feed, and the tensors' bytes."""
    text, _, binary = data.partition(b"\n")
    for dtype in codec.WIRE_TYPES.keys() - {"bool"}:
        with suppress(BadRequest):
            assert codec.to_bytes(codec.from_bytes(binary, dtype, "x")) == binary
    for model in SIGNATURES:
        short, long = (
            outcome(model, each + binary, "oip.infer", str(len(each)))
            for each in (text, text + b" " * 8192)
        )
        assert_same(model, short, long)
        outcome(model, data, "oip.infer", str(len(binary)))


def _binary(*tensors, **more):
    inputs = [
        {"name": k, "datatype": kind, "shape": shape, "parameters": {"binary_data_size": len(raw)}}
        for k, kind, shape, raw in tensors
    ]
    text = json.dumps({"inputs": inputs, **more}, separators=(",", ":")).encode()
    return text + b"\n" + b"".join(raw for *_, raw in tensors)


BINARY_TENSORS = Target(
    _check_binary_tensors,
    [
        _binary(("x", "FP32", [1, 3], struct.pack("<3f", 1, 2, 3))),
        _binary(("x", "FP64", [2, 3], bytes(48)), parameters={"binary_data_output": True}),
        _binary(("a", "INT8", [2], b"\1\2"), ("b", "BYTES", [2], b"\1\0\0\0a\0\0\0\0")),
        _binary(("x", "BYTES", [1], b"\1\0\0\0\xff"), parameters={"method": "bytes"}),
        _binary(("x", "BOOL", [0, 3], b""), parameters={"method": "bool"}),
    ],
    b'0 1 3 12 ,0 ,1 -1 FP16 UINT64 BOOL BYTES "data":[1,2,3],'.split(),
)


@with_small_limits
def _check_protos(body):
    for model in SIGNATURES:
        if reply := outcome(model, body, "tfserving.grpc.Predict").reply:
            messages.PredictResponse.FromString(reply)
    for method in ("Classify", "Regress", "GetModelMetadata"):
        outcome("saved", body, f"tfserving.grpc.{method}")


def _predict(signature_name="", output_filter=(), **inputs):
    tensors = {
        name: {"dtype": dtype, "tensor_shape": {"dim": [{"size": n} for n in shape]}, **fields}
        for name, (dtype, shape, fields) in inputs.items()
    }
    spec = {"signature_name": signature_name}
    request = messages.PredictRequest(model_spec=spec, inputs=tensors, output_filter=output_filter)
    return request.SerializeToString(deterministic=True)


PROTOS = Target(
    _check_protos,
    [
        _predict(x=("DT_FLOAT", [2, 3], {"float_val": [1, 2]})),
        _predict(x=("DT_DOUBLE", [1, 3], {"tensor_content": bytes(24)}), output_filter=["x"]),
        _predict("int8", x=("DT_INT8", [2, 0, 9], {"int_val": []})),
        _predict("uint64", x=("DT_HALF", [], {"half_val": [15360]})),
        _predict("bool", x=("DT_BOOL", [-1, -2], {"bool_val": [True]})),
        _predict(
            a=("DT_INT32", [2], {"int_val": [1]}), b=("DT_STRING", [2], {"string_val": [b"a"]})
        ),
        messages.ExamplesRequest(
            model_spec={"signature_name": "regress"}, input={"example_list": {"examples": [b""]}}
        ).SerializeToString(),
    ],
    [bytes([number]) for number in range(24)],
    findings=[_predict(x=("DT_FLOAT", [2**62] * 300, {}))],
)


def _check_npy(body):
    for model in SIGNATURES.keys() - {"predictor"}:
        found = outcome(model, body, "rawPredict", content_type="application/x-npy")
        if found.status == 200 and (array := np.load(io.BytesIO(body))).dtype.char in "bhilfd":
            rows = json.dumps({"instances": array.tolist()}).encode()
            assert_same(model, outcome(model, rows, "predict"), found)


def _npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _npy_of(descr, shape, content):
    header = f"{{'descr':{descr},'fortran_order':False,'shape':{shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + content


NPY = Target(
    _check_npy,
    [
        _npy(np.asfortranarray([[1, 2.5, 3], [4, 5, 6]], ">f4")),
        _npy(np.array([[1, 2, 3]])),
        _npy(np.array([(1, "a")], [("a", "i1"), ("b", "U1")])),
        _npy(np.array([("2024-02-29", b"a")], [("a", "M8[D]"), ("b", "S1")])),
        *(_npy_of(f"'<{code}'", (1, 3), bytes(48)) for code in ("c16", "f16", "V16", "U4")),
        _npy_of("'<m8[s]'", (1, 3), bytes(24)),
        _npy_of([("a", "<f4", (2,)), ("b", "|b1")], (1,), bytes(9)),
    ],
    [bytes([letter]) for letter in b"0123489bfiucmMOSUV<>|(),"],
    findings=[
        _npy_of("'<U1'", (1, 1), b"\0\0\x6d\0"),
        _npy_of([("a", "f4", (10**9, 0)), ("b", "i1")], (1,), b"1"),
        _npy_of("'<f4'", "-" * 9000 + "1", b""),
        _npy_of("'<f4'", (1,) * 40, bytes(4)),
        _npy(np.array([[2**60 + 2**36 + 1, 0, 0]])),
        _npy_of((), (1,), b"1"),
        _npy_of("'<f4'", (1, 3), bytes(12)).replace(b"\1\0", b"\1\7", 1),
    ],
)


def _check_csv(body):
    for model in SIGNATURES.keys() - {"predictor"}:
        # No quick reader takes a byte-order mark.
        found, general = (
            outcome(model, each, "rawPredict", content_type="text/csv", accept="text/csv")
            for each in (body, b"\xef\xbb\xbf" + body.removeprefix(b"\xef\xbb\xbf"))
        )
        assert_same(model, general, found)


CSV_FILES = [
    b"1,2.5,3\n4,5,-6e2\n",
    b"a,b,c\r\n1,2,3\r\n",
    b"Title\n\nC;B;A\n1.234,5;;7\n1 000;2,5;NA\n",
    b'a,b,c,d\n1,"a",yes,\n2,"x\ny ""z""",false,1\n',
    b"a\tb\n13/02/2024 10:30\t007\n1 Mar 2024\t1\n",
    b"a,b\n2024-02-29,true\n",
]
CSV_WORDS = [
    *b"\" , ; | . e e9 0 1 + _ nan inf # ' 0x1 , , 1,5 PM :00".split(),
    *(text.encode() for text in "\t\r\x0b\x1c\x85\xa0\u0663\u2212\ufeff"),
]
CSV = Target(_check_csv, CSV_FILES, CSV_WORDS, findings=[b"a,b\n2024-02-29,1e" + b"9" * 20])


def _plain(value):
    match value.WhichOneof("kind"):
        case "list_value":
            return list(map(_plain, value.list_value.values))
        case "struct_value":
            return {key: _plain(item) for key, item in value.struct_value.fields.items()}
        case "bool_value" | "number_value" | "string_value" as kind:
            return getattr(value, kind)
    return None


def _check_grpc_values(content):
    def spelled(serialised):
        return json.dumps([_plain(struct_pb2.Value.FromString(v)) for v in serialised], sort_keys=1)

    try:
        expected = spelled([content] * 2)
    except DecodeError:
        expected = None
    try:
        found = json.loads(values.to_json([content] * 2))
    except ApiError:
        assert expected is None
    else:
        assert json.dumps(found, sort_keys=True) == expected == spelled(values.from_json(found))


def _value(plain):
    (holder := struct_pb2.ListValue()).append(plain)
    return holder.values[0].SerializeToString(deterministic=True)


GRPC_VALUES = Target(
    _check_grpc_values,
    [_value(each) for each in ([1.5, 2, 3], [0] * 13, [[1], [2]], {"a": [None, True, "é"]}, 7)],
    [b"\x0a\x09\x11", b"\x32", b"\xf0\x7f", b"\xf8\xff"],
)
