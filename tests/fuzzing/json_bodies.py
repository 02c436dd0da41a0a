"""Bodies in JSON. Whichever reader takes one, the model gets the same inputs or none."""

import json
import re

from tests.fuzzing import Target
from tests.fuzzing.replicas import (
    SIGNATURES,
    TEXT_SIGNATURES,
    assert_same,
    outcome,
    with_small_limits,
)

_PADDING = b" " * 8192


def _in_utf16(body):
    """Only Python's own parser reads that, so it is a way to the general path from outside."""
    try:
        json.loads(text := body.decode())
    except (RecursionError, ValueError):
        return None
    return text.encode("utf-16")


def _in_any_spelling(*verbs):
    @with_small_limits
    def check(body):
        slowly = _in_utf16(body)
        # Each parser has its own limit of depth, and a long list with a float in it is all floats.
        may_differ = body.count(b"[") > 500 or re.search(rb"\d{16}", body)
        for model in SIGNATURES:
            for verb in verbs:
                short, long = (outcome(model, each, verb) for each in (body, body + _PADDING))
                general = outcome(model, slowly, verb) if slowly else short
                if not (may_differ and 400 in (general.status, long.status)):
                    assert_same(model, general, short, long)
                if short.status == 200:
                    json.loads(short.reply)

    return check


def _bodies(*values):
    return [json.dumps(value).encode() for value in values]


_ROWS = [
    [[1, 2.5, 3], [4, 5, -6e2]],
    [[1, 2, 3]],
    [{"a": 1, "b": 2.5, "c": None}, {"c": 1, "b": "NaN", "a": 0}],
    [[1, "a", True, 0.5], {"a": "2", "b": None, "c": False}],
    [["2024-02-29T10:00", {"k": [1, 2.5]}]],
    [{"a": 1, "b": "a"}, {"a": 2, "b": "é"}],
    [{"x": [1, 2, 3]}, {"x": [0.5, 2, 3]}],
    [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
]
_DEEP = [json.loads("[" * depth + "1" + "]" * depth) for depth in (30, 31, 33, 64)]
_NAMES = b"a b c d x b64 parameters method other two bool bytes int8 uint64 regress".split()

VERTEX = Target(
    _in_any_spelling("predict"),
    _bodies(
        *({"instances": rows} for rows in _ROWS),
        {"parameters": {"method": "other"}, "instances": _ROWS[0]},
        {"instances": _ROWS[5], "signature_name": "two"},
    ),
    [*_NAMES, b"instances", b"signature_name"],
    findings=[
        *_bodies(*({"instances": each} for each in _DEEP)),
        b'{"instances": [[1, 2, 3]], "instances": [[4, 5, 6]]}',
    ],
)

TFSERVING = Target(
    _in_any_spelling("tfserving.predict", "tfserving.regress"),
    _bodies(
        *({"instances": rows} for rows in _ROWS),
        {"inputs": _ROWS[0], "signature_name": "other"},
        {"inputs": _ROWS[-1], "signature_name": "int8"},
        {"inputs": {"a": [1, 2], "b": [3, 4.5], "c": [5, 6]}},
        {"inputs": {"a": [1], "b": [{"b64": "YQ=="}]}, "signature_name": "two"},
        {"signature_name": "regress", "context": {"a": 1}, "examples": [{"b": [1.5]}, {"c": "a"}]},
    ),
    [*_NAMES, *b"instances inputs input signature_name examples context".split()],
    findings=_bodies(*({"inputs": each, "signature_name": "int8"} for each in _DEEP)),
)


def _tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


OPEN_INFERENCE = Target(
    _in_any_spelling("oip.infer"),
    _bodies(
        {"inputs": [_tensor("x", "FP32", [1, 3], [1, 2.5, 3])], "id": "7"},
        {"inputs": [_tensor("x", "FP64", [2, 3], _ROWS[0])], "outputs": [{"name": "other"}]},
        {"inputs": [_tensor("x", "INT64", [1, 3], [1, 2, 3])], "parameters": {"method": "int8"}},
        {"inputs": [_tensor("a", "INT8", [1], [1]), _tensor("b", "BYTES", [1], ["a"])]},
        {"inputs": [_tensor(name, "FP16", [2, 1], [1, 2]) for name in "abc"]},
    ),
    [*_NAMES, *b"id outputs name data BOOL BYTES UINT64 INT8 FP32 binary_data_size".split()],
    findings=_bodies(
        "\ud800",
        {"inputs": [_tensor("x", "FP32", [1, 3], [1, 2, 3])], "id": "\ud800"},
        {"inputs": [_tensor("b", "FP32", [1, 3], [1, 2, 3])]},
        {"inputs": [_tensor("x", "FP32", [True, 3], [1, 2, 3])]},
        {"inputs": [_tensor("x", "FP32", [10**3000], [])]},
        {"inputs": [_tensor("x", "FP32", [1] * 64, _DEEP[-1])]},
    ),
)

DIRECT = Target(
    _in_any_spelling("directPredict"),
    _bodies(
        {"inputs": [{"dtype": "FLOAT", "shape": ["1", 3], "floatVal": [1, 2.5, 3]}]},
        {"inputs": [{"dtype": "INT8", "shape": [1, 3], "tensorVal": "AQID"}]},
        {
            "inputs": [
                {"dtype": "INT64", "shape": [1], "int64Val": ["1"]},
                {"dtype": 2, "shape": [1], "bytes_val": ["YQ=="]},
            ]
        },
        {
            "inputs": [
                {"structVal": {"x": {"dtype": "DOUBLE", "shape": [3], "doubleVal": [1, 2, 3]}}}
            ]
        },
    ),
    [*_NAMES, *b"BOOL STRING UINT8 boolVal stringVal uintVal intVal tensorVal".split()],
    findings=[b'{"inputs": [{"dtype": "INT8", "shape": [Infinity], "intVal": [1]}]}'],
)

_TEXT_VERBS = "predict lindorm.infer openai.embeddings openai.rerank dashscope.rerank chat"


def _check_text(body):
    for model in TEXT_SIGNATURES:
        for verb in _TEXT_VERBS.split():
            assert outcome(model, body, verb).status in (200, 400)


TEXT = Target(
    _check_text,
    _bodies(
        {"instances": ["a", {"content": "b", "task_type": "x"}], "parameters": {"method": "other"}},
        {"instances": [["a", "b"], {"query": "a", "text": "b"}]},
        {"instances": [{"prompt": "a", "topP": 0.5, "stopSequences": ["b"]}], "parameters": {}},
        {"input": ["a", "b"], "params": {"normalize": True, "topK": 2}, "dimensions": 2},
        {"input": {"images": ["YQ=="], "texts": ["a"]}},
        {"input": {"query": "a", "chunks": ["b"], "documents": ["b", {"text": "c"}]}},
        {"query": "a", "documents": ["b"], "top_n": 1},
        {"input": "a", "params": {"num_beams": 2, "seed": 1}},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}], "stop": "b"},
    ),
    b"image text messages temperature max_tokens tools stream n parameters params input".split(),
)
