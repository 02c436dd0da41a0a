"""SavedModels of TensorFlow 1 and 2, and of Keras 3, run in a session as TF Serving runs them."""

import gc
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from workers.errors import Unservable
from workers.runtimes.base import Gradients, LibraryRuntime
from workers.runtimes.tensorflow_graphs import may_mix_rows
from workers.signature import DEFAULT_SIGNATURE, Signature, SignatureDef, Tensor
from workers.tensors import Array, Tensors, fits


def _import_tensorflow() -> Any:
    """Without Keras, which a SavedModel does not need, and without collections: 40% sooner."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # Else each caller's mistake is logged.
    sys.modules["keras"] = None  # type: ignore[assignment]
    gc.disable()
    try:
        tensorflow = import_module("tensorflow")
    finally:
        gc.freeze()
        gc.enable()
    tensorflow.get_logger().setLevel("ERROR")
    return tensorflow


tf = _import_tensorflow()

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"

_SERVED_DTYPES = re.compile(r"bool|bytes|float(16|32|64)|u?int(8|16|32|64)")


def load(path: Path, threads: int, tags: Sequence[str]) -> LibraryRuntime:
    try:
        return SavedModelRuntime(path.parent, threads, tags)
    except (tf.errors.OpError, ValueError) as error:
        cause = _cause(getattr(error, "message", str(error))).replace(f"{path.parent}/", "")
        raise Unservable(f"The SavedModel does not load: {cause}") from error


class SavedModelRuntime(LibraryRuntime):
    name = "tensorflow"
    caller_errors = (ValueError,)
    has_gradients = True

    def __init__(self, folder: Path, threads: int, tags: Sequence[str]) -> None:
        self._folder, self._tags = folder, list(tags)
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        # With -1, operations run in the caller's thread, which saves a small call half its time.
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=-1,
            allow_soft_placement=True,
        )
        self.model = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self.model.graph.as_default():
            saved = tf.compat.v1.saved_model.load(self.model, self._tags, str(folder))
        self._has_objects = saved.HasField("object_graph_def")
        definitions = {
            name: SignatureDef(_tensors(found.inputs), _tensors(found.outputs), found.method_name)
            for name, found in sorted(saved.signature_def.items())
        }
        for name, found in definitions.items():  # Only what nothing is known against, so far.
            fetches, feeds = ([t.node for t in each] for each in (found.outputs, found.inputs))
            apart = _can_run(found) and not may_mix_rows(saved.graph_def, fetches, feeds)
            definitions[name] = replace(found, independent_rows=apart)
        methods = [name for name, definition in definitions.items() if _can_run(definition)]
        if not methods:
            raise Unservable(
                "The SavedModel has no signature of dense tensors: save it with `signatures=`."
            )
        methods.sort(key=lambda name: name != DEFAULT_SIGNATURE)
        self.signature = Signature(
            interface="tensorflow.SavedModel",
            layout="tensors",
            inputs=(),
            methods=dict.fromkeys(methods, ()),
            signature_defs=definitions,
        ).for_method(methods[0])
        self._calls: dict[str, tuple[Any, list[str], list[str]]] = {}

    def run(self, method: str, inputs: Tensors) -> Tensors:
        call, feeds, fetches = self._calls.get(method) or self._prepare(method)
        try:
            answers = call(*[inputs[name] for name in feeds])
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            raise ValueError(_cause(error.message) + self._misfit(method, inputs)) from None
        except tf.errors.OpError as error:
            misfit = self._misfit(method, inputs)
            raise (ValueError if misfit else RuntimeError)(_cause(error.message) + misfit) from None
        return dict(zip(fetches, map(_as_array, answers), strict=True))

    def _prepare(self, method: str) -> tuple[Any, list[str], list[str]]:
        definition = self.signature.signature_defs[method]
        feed, fetch = ([t.node for t in each] for each in (definition.inputs, definition.outputs))
        options = import_module("tensorflow.core.protobuf.config_pb2").CallableOptions
        # Private, but `run` costs ten times as much, and enforces shapes that TF Serving does not.
        call = self.model._make_callable_from_options(options(feed=feed, fetch=fetch))
        feeds, fetches = (
            [t.name for t in each] for each in (definition.inputs, definition.outputs)
        )
        self._calls[method] = call, feeds, fetches
        return self._calls[method]

    def _misfit(self, method: str, inputs: Tensors) -> str:
        for tensor in self.signature.signature_defs[method].inputs:
            shape = inputs[tensor.name].shape
            if tensor.shape is not None and not fits(shape, tensor.shape):
                declared = [-1 if size is None else size for size in tensor.shape]
                return f"; {tensor.name!r} has the shape {list(shape)}, and is declared {declared}"
        return ""

    def warm_up_records(self) -> list[bytes]:
        if not (file := self._folder / WARM_UP_FILE).exists():
            return []
        try:
            return list(tf.compat.v1.io.tf_record_iterator(str(file)))
        except tf.errors.OpError as error:
            raise Unservable(f"{WARM_UP_FILE} cannot be read: {_cause(error.message)}") from None

    def differentiate(self, method: str, output: str, names: Sequence[str]) -> Gradients:
        if scalars := [
            t.name for t in self.signature.signature_defs[method].inputs if t.shape == ()
        ]:
            raise ValueError(f"the input {scalars[0]!r} has no axis of rows")
        differentiate = self._by_tape if self._has_objects else self._in_session
        return differentiate(method, output, names)

    def _by_tape(self, method: str, output: str, names: Sequence[str]) -> Gradients:
        """A session knows few of the gradients inside a function, so the model is loaded again."""
        loaded = tf.saved_model.load(str(self._folder), self._tags)
        declared = self.signature.signature_defs[method].inputs
        specs = {
            t.name: tf.TensorSpec(t.shape, t.dtype.replace("bytes", "string")) for t in declared
        }

        def gradients(inputs: dict[str, Any], weights: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(watched := [inputs[name] for name in names])
                answer = loaded.signatures[method](**inputs)[output]
            return _found(
                names, tape.gradient(answer, watched, tf.cast(weights, answer.dtype)), watched
            )

        traced = tf.function(gradients).get_concrete_function(specs, tf.TensorSpec(None, "float64"))
        return lambda inputs, weights: {k: v.numpy() for k, v in traced(inputs, weights).items()}

    def _in_session(self, method: str, output: str, names: Sequence[str]) -> Gradients:
        definition, graph = self.signature.signature_defs[method], self.model.graph
        feeds = {each.name: graph.get_tensor_by_name(each.node) for each in definition.inputs}
        answer = graph.get_tensor_by_name(
            next(t.node for t in definition.outputs if t.name == output)
        )
        with graph.as_default():
            weights, watched = (
                tf.compat.v1.placeholder(answer.dtype),
                [feeds[name] for name in names],
            )
            found = _found(names, tf.gradients(answer, watched, weights), watched)

        def gradients(inputs: Tensors, given: Array) -> Tensors:
            fed = {feeds[name]: array for name, array in inputs.items()} | {weights: given}
            return dict(self.model.run(found, fed))

        return gradients


def _found(names: Sequence[str], gradients: list[Any], inputs: list[Any]) -> dict[str, Any]:
    """An input that the output does not depend on has no gradient, but some input must have."""
    if all(gradient is None for gradient in gradients):
        raise ValueError("the output has no gradient")
    return {
        name: tf.zeros_like(tensor) if gradient is None else tf.convert_to_tensor(gradient)
        for name, gradient, tensor in zip(names, gradients, inputs, strict=True)
    }


def _tensors(found: Any) -> tuple[Tensor, ...]:
    def describe(name: str, info: Any) -> Tensor:
        dtype = tf.as_dtype(info.dtype).name.replace("string", "bytes") if info.dtype else "invalid"
        sizes = tuple(None if dim.size < 0 else dim.size for dim in info.tensor_shape.dim)
        return Tensor(name, dtype, None if info.tensor_shape.unknown_rank else sizes, info.name)

    return tuple(describe(name, found[name]) for name in sorted(found))


def _can_run(definition: SignatureDef) -> bool:
    tensors = definition.inputs + definition.outputs
    dense = all(each.node and _SERVED_DTYPES.fullmatch(each.dtype) for each in tensors)
    return bool(definition.outputs) and dense


def _as_array(answer: Any) -> Array:
    return np.asarray(answer, object if isinstance(answer, bytes) else None)


def _cause(message: str) -> str:
    """Without the names of nodes, and the stack that the graph was built from."""
    text = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*?\]", "", message)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return " ".join(lines[:2] if len(lines) < 4 else lines[:1])[:300]
