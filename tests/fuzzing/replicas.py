"""A model of each kind of signature, and what a replica makes of a body that is sent to one."""

from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from workers.columns import Columns
from workers.dialects.base import Answered
from workers.dialects.choosing import dialect_for
from workers.errors import BadRequest
from workers.link import CallHead
from workers.replica.batching import Batcher
from workers.replica.jobs import Failure, Job
from workers.runtimes.base import Runtime
from workers.signature import Field, Signature, SignatureDef, Tensor
from workers.tensors import count_rows


def _model(layout, *inputs, **more):
    methods = dict.fromkeys(["predict", "other"], (Field("y", "float64"),))
    more = {"independent_rows": True, "methods": methods} | more
    return Signature(interface="", layout=layout, inputs=inputs, **more)


def _saved_model():
    def echo(*inputs, independent=False):
        return SignatureDef(inputs, inputs, "", independent)

    defs = {"serving_default": echo(Tensor("x", "float32", (None, 3)), independent=True)}
    defs |= {dtype: echo(Tensor("x", dtype, None)) for dtype in ("bool", "bytes", "int8", "uint64")}
    defs["two"] = echo(Tensor("a", "int32", (None,)), Tensor("b", "bytes", (None,)))
    examples, values = Tensor("inputs", "bytes", (None,)), Tensor("outputs", "float32", (None,))
    defs["regress"] = SignatureDef((examples,), (values,), "")
    whole = _model("tensors", methods=dict.fromkeys(defs, ()), signature_defs=defs)
    return whole.for_method("serving_default")


SIGNATURES = {
    "floats": _model("columns", *(Field(name, "float64") for name in "abc")),
    "unnamed": _model("columns", *(Field(f"x{at}", "float32") for at in range(3)), named=False),
    "mixed": _model(
        "columns",
        Field("a", "int64"),
        Field("b", "string", categories=("a", "NA")),
        Field("c", "bool"),
        Field("d", "any", unused=True),
    ),
    "dated": _model("columns", Field("a", "datetime"), Field("b", "any")),
    "matrix": _model("tensors", Field("x", "float32", (3,))),
    "tokens": _model("tensors", Field("x", "int64", (None,))),
    "pair": _model("tensors", Field("a", "int8"), Field("b", "string")),
    "saved": _saved_model(),
    "predictor": _model("body"),
}
TEXT_SIGNATURES = {task: _model("tensors", task=task) for task in ("embed", "rerank", "generate")}


class _Recorder(Runtime):
    def __init__(self, signature):
        self.signature = signature

    def run(self, method, inputs):
        if method == "regress":
            return {"outputs": np.zeros(len(inputs["inputs"]), np.float32)}
        if self.signature.signature_defs:
            return dict(inputs)
        return {"y": np.zeros(count_rows(inputs))}


class Outcome(NamedTuple):
    status: int
    method: str = ""
    inputs: dict | None = None
    """By name: the dtype, the shape, and the values, spelled so that NaN equals NaN."""
    reply: bytes = b""


@cache
def _serving(model, head):
    signature = (SIGNATURES | TEXT_SIGNATURES)[model]
    return dialect_for(signature, head), Batcher(_Recorder(signature))


def outcome(model, body, verb, json_bytes="", **head):
    """Any error but a refusal escapes. A text model's request is only read."""
    try:
        dialect, batcher = _serving(model, head := CallHead(verb, **head))
        job = Job(None, 0, dialect, *dialect.decoder(head._replace(json_bytes=json_bytes))(body))
    except Answered:
        return Outcome(200)
    except BadRequest as refusal:
        return _refused(Failure.of(refusal))
    given = job.tensors()
    if model == "mixed":  # What stands in the unused column is of no account.
        given = {"used": Columns(SIGNATURES[model].inputs).to_cells(given)[:, :-1]}
    inputs = {k: (str(v.dtype), v.shape, ascii(v.tolist())) for k, v in given.items()}
    reply = b"" if model in TEXT_SIGNATURES else batcher.finish(job)
    if isinstance(reply, Failure):
        return _refused(reply)
    return Outcome(200, job.method, inputs, bytes(reply))


def _refused(failure):
    assert failure.status in (400, 501), failure.message
    assert 0 < len(failure.message) < 2000
    return Outcome(failure.status)


def with_small_limits(check):
    """At their real sizes, a few bytes may rightly stand for a tensor that takes a second."""
    check = patch("workers.dialects.tfserving.grpc.MAX_FILLED_BYTES", 1000)(check)
    return patch("workers.dialects.codec.MAX_EMPTY_ROWS", 1000)(check)


def assert_same(model, expected, *others):
    for other in others:
        assert other == expected, f"{model}: {other} is not {expected}"
