"""A user's own class, with the methods of Vertex's custom prediction routines."""

import inspect
import json
import marshal
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from workers.errors import Unservable
from workers.runtimes.base import LibraryRuntime
from workers.signature import Signature
from workers.tensors import RowCountError, Tensors, of_objects


def load(path: Path, threads: int, predictor: str | None) -> LibraryRuntime:
    sys.path.insert(0, str(path.parent))  # Its own modules come first, as for any script.
    module_name, _, class_name = (predictor or f"{path.stem}.").rpartition(".")
    module = import_module(module_name)
    found = [getattr(module, class_name)] if class_name else _candidates(module)
    if len(found) != 1:
        raise Unservable(
            f"{path.name} has {len(found)} classes with `load` and `predict`: name one with "
            "--predictor MODULE.CLASS."
        )
    model = found[0]()
    model.load(str(path.parent))
    return PredictorRuntime(model, f"{module_name}.{found[0].__name__}")


def _candidates(module: Any) -> list[type]:
    return [
        kind
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__ == module.__name__
        and not inspect.isabstract(kind)
        and hasattr(kind, "load")
        and hasattr(kind, "predict")
    ]


class PredictorRuntime(LibraryRuntime):
    name = "predictor"
    caller_errors = (ValueError,)

    def __init__(self, model: Any, interface: str) -> None:
        self.model = model
        steps = (getattr(model, name, None) for name in ("preprocess", "predict", "postprocess"))
        self._steps: list[Callable[[Any], Any]] = [step for step in steps if step]
        max_rows = getattr(model, "max_batch_size", None)
        if max_rows is not None and not (type(max_rows) is int and max_rows > 0):
            raise Unservable(f"max_batch_size must be a whole number above 0, not {max_rows!r}.")
        self.signature = Signature(
            interface=interface,
            layout="body",
            inputs=(),
            methods={"predict": ()},
            independent_rows=max_rows is not None,
            max_rows=max_rows,
        )

    def run(self, method: str, inputs: Tensors) -> Tensors:
        if "instances" in inputs:
            # The quickest deep copy of JSON's values. Its version 2 shares none of them.
            copied = marshal.loads(marshal.dumps(inputs["instances"].tolist(), 2))
            inputs = {"instances": of_objects(copied)}
        return self.consume(method, inputs)

    def consume(self, method: str, inputs: Tensors) -> Tensors:
        if "body" in inputs:
            return {"reply": of_objects([self._answer(inputs["body"][0])])}
        reply = self._answer({"instances": inputs["instances"].tolist(), **json.loads(method)})
        predictions: Any = reply.get("predictions") if isinstance(reply, dict) else reply
        if (
            type(predictions) is np.ndarray
            and predictions.dtype.kind in "biuf"
            and predictions.ndim
        ):
            return {"output": predictions.astype(predictions.dtype.type)}  # It may reuse its own.
        if hasattr(predictions, "columns"):
            predictions = predictions.to_dict("records")
        if isinstance(predictions, bytes | str) or not isinstance(predictions, Iterable):
            raise RowCountError("the reply has no list of predictions")
        return {"output": of_objects(list(predictions))}

    def _answer(self, value: Any) -> Any:
        for step in self._steps:
            value = step(value)
        return value
