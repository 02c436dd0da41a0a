"""ONNX graphs, run by ONNX Runtime."""

import os
import re
from pathlib import Path
from typing import Any

from workers.errors import Unservable
from workers.runtimes.base import LibraryRuntime, in_fixed_batches
from workers.signature import Field, Signature
from workers.tensors import Tensors, of_list

_DTYPES = {"float": "float32", "double": "float64"} | {
    name: name
    for name in ["float16", "bool", "string"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}

_REMEDIES = {
    "construct locale": "needs a locale, usually en_US.UTF-8: install it, or export with locale C",
    "[Ee]xternal data|file_size|No such file": "has weights in other files: deploy their folder",
}


def load(path: Path, threads: int) -> LibraryRuntime:
    try:
        return OnnxRuntime(path, threads)
    except Exception as error:
        for sign, remedy in _REMEDIES.items():
            if re.search(sign, str(error)):
                raise Unservable(f"{path.name} {remedy}.") from error
        raise


def open_session(path: Path, threads: int) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read at import, and on by default.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Else some converters' graphs warn on every call.
    # A thread that spins between calls takes a core from the gateway.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # By path, so that weights kept in other files are found.
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class OnnxRuntime(LibraryRuntime):
    name = "onnx"

    def __init__(self, path: Path, threads: int) -> None:
        self.model = open_session(path, threads)
        # Its wrapper spends a quarter of a small call on checks that the signature has made.
        self._session = self.model._sess

        inputs = self.model.get_inputs()
        fields = tuple(map(_field, inputs))
        if not fields:
            raise Unservable("The graph has no inputs.")
        self._outputs = [output.name for output in self.model.get_outputs()]
        self.signature = Signature(
            interface="onnxruntime.InferenceSession",
            layout="tensors",
            inputs=fields,
            methods={"predict": ()},
            independent_rows=True,
            batch_size=next((i.shape[0] for i in inputs if type(i.shape[0]) is int), None),
        )

    def run(self, method: str, inputs: Tensors) -> Tensors:
        if self.signature.batch_size is None:
            return self._run(inputs)
        return in_fixed_batches(self._run, inputs, self.signature)

    def _run(self, inputs: Tensors) -> Tensors:
        answers = self._session.run(self._outputs, inputs, None)
        # A sequence, such as ZipMap's one map for each row, arrives as a list.
        return {
            name: of_list(answer) if type(answer) is list else answer
            for name, answer in zip(self._outputs, answers, strict=True)
        }


def _field(node: Any) -> Field:
    dtype = _DTYPES.get(node.type.removeprefix("tensor(").removesuffix(")"))
    if dtype is None:
        raise Unservable(f"Input {node.name!r} is a {node.type}, which JSON rows cannot fill.")
    if not node.shape:
        raise Unservable(f"Input {node.name!r} has no first axis to hold the instances.")
    return Field(node.name, dtype, tuple(n if type(n) is int else None for n in node.shape[1:]))
