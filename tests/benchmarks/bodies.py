"""The same rows in each form that a request's body may have."""

import io
from typing import NamedTuple

import numpy as np
import orjson


class Body(NamedTuple):
    content: bytes
    headers: dict


def instances(rows, name):
    return Body(orjson.dumps({"instances": rows}), {})


def columnar(rows, name):
    return Body(orjson.dumps({"inputs": rows}), {})


def csv(rows, name):
    return Body(orjson.dumps(rows)[2:-2].replace(b"],[", b"\n"), {"Content-Type": "text/csv"})


def npy(rows, name):
    np.save(file := io.BytesIO(), np.array(rows, "f4"))
    return Body(file.getvalue(), {"Content-Type": "application/x-npy"})


def _tensor(rows, name, **rest):
    tensor = {"name": name, "shape": np.shape(rows), "datatype": "FP32", **rest}
    return orjson.dumps({"inputs": [tensor]})


def tensor(rows, name):
    return Body(_tensor(rows, name, data=np.ravel(rows).tolist()), {})


def binary(rows, name):
    raw = np.array(rows, "<f4").tobytes()
    head = _tensor(rows, name, parameters={"binary_data_size": len(raw)})
    return Body(head + raw, {"Inference-Header-Content-Length": str(len(head))})


def numbers_in(reply):
    found = reply.get("predictions") or reply["outputs"]
    return np.ravel(found[0]["data"] if isinstance(found[0], dict) else found)
