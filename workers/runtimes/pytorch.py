"""PyTorch's two files that need no code beside them: `torch.export`'s, and TorchScript."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workers.errors import Unservable
from workers.runtimes.base import Gradients, LibraryRuntime, in_fixed_batches
from workers.signature import Field, Signature
from workers.tensors import Tensors

SOLE_INPUT = "data"
"""As TorchServe's instances have it."""

_WEIGHTS = "weights of the output"
"""They are cut into batches with the inputs, none of which can have this name."""


def load(path: Path, threads: int) -> LibraryRuntime:
    torch.set_num_threads(threads)
    with zipfile.ZipFile(path) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        model = torch.jit.load(path, map_location="cpu").eval()
        return TorchRuntime(model, "torch.jit.ScriptModule", *_scripted_inputs(model))
    if "data.pkl" in names:
        raise Unservable(
            f"{path.name} is from torch.save, which needs the model's own code: save it with "
            "torch.export.save, or deploy it with a predictor.py."
        )
    program = torch.export.load(path)
    runtime = TorchRuntime(
        program.module(), "torch.export.ExportedProgram", *_exported_inputs(program)
    )
    runtime.arguments = program.call_spec.in_spec.unflatten
    return runtime


def _exported_inputs(program: Any) -> tuple[list[Field], int | None]:
    given = set(program.graph_signature.user_inputs)
    values = {n.name: n.meta["val"] for n in program.graph.nodes if n.op == "placeholder"}
    values = {name: value for name, value in values.items() if name in given}
    if len(values) < len(given) or not all(getattr(value, "ndim", 0) for value in values.values()):
        raise Unservable("Every input must be a tensor, with a first axis to hold the instances.")
    fields = [
        Field(
            name,
            _name_of(value.dtype),
            tuple(n if type(n) is int else None for n in value.shape[1:]),
        )
        for name, value in values.items()
    ]
    return fields, next((v.shape[0] for v in values.values() if type(v.shape[0]) is int), None)


def _scripted_inputs(model: Any) -> tuple[list[Field], None]:
    """The file has no shapes, so a first layer that is plain has to show them."""
    names = [a.name for a in model.forward.schema.arguments[1:] if not a.has_default_value()]
    for layer in model.modules():
        if (weight := getattr(layer, "weight", None)) is None:
            continue
        kind, dtype = layer.original_name, _name_of(weight.dtype)
        if kind.startswith("Embedding"):
            return [Field(name, "int64", (None,)) for name in names], None
        if kind == "Linear" or kind.startswith("Conv"):
            shape = weight.shape[1], *[None] * (weight.ndim - 2)
            return [Field(name, dtype, shape) for name in names], None
    return [Field(name, "float32", (None,)) for name in names], None


def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.").replace("bfloat16", "float32")


class TorchRuntime(LibraryRuntime):
    name = "pytorch"
    has_gradients = True

    def __init__(
        self, model: Any, interface: str, fields: list[Field], batch_size: int | None
    ) -> None:
        self.model = model
        self.arguments: Any = lambda tensors: (tensors, {})
        if len(fields) == 1:
            fields = [Field(SOLE_INPUT, fields[0].dtype, fields[0].shape)]
        self.signature = Signature(
            interface=interface,
            layout="tensors",
            inputs=tuple(fields),
            methods={"predict": ()},
            independent_rows=True,
            batch_size=batch_size,
        )

    def run(self, method: str, inputs: Tensors) -> Tensors:
        return self._in_batches(self._run, inputs)

    def differentiate(self, method: str, output: str, names: Sequence[str]) -> Gradients:
        for weights in self.model.parameters():
            weights.requires_grad_(False)

        def gradients(inputs: Tensors) -> Tensors:
            tensors = self._tensors(inputs)
            watched = [tensors[name].requires_grad_() for name in names]
            # PyTorch refuses a change in place to a watched tensor itself.
            answer = self._call([tensor.clone() for tensor in tensors.values()])[output]
            if not answer.requires_grad:
                raise ValueError(f"the output {output!r} has no gradient")
            weights = torch.from_numpy(inputs[_WEIGHTS]).to(answer.dtype)
            found = torch.autograd.grad(answer, watched, weights, materialize_grads=True)
            return {name: each.detach().numpy() for name, each in zip(names, found, strict=True)}

        return lambda inputs, weights: self._in_batches(gradients, inputs | {_WEIGHTS: weights})

    def _in_batches(self, run: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        if self.signature.batch_size is None:
            return run(inputs)
        return in_fixed_batches(run, inputs, self.signature)

    def _run(self, inputs: Tensors) -> Tensors:
        tensors = list(self._tensors(inputs).values())
        with torch.inference_mode():
            answers = self._call(tensors)
        return {name: tensor.detach().numpy() for name, tensor in answers.items()}

    def _tensors(self, inputs: Tensors) -> dict[str, Any]:
        """Copies, since a model may change its inputs in place."""
        return {f.name: torch.from_numpy(np.array(inputs[f.name])) for f in self.signature.inputs}

    def _call(self, tensors: list[Any]) -> dict[str, Any]:
        positional, named = self.arguments(tensors)
        return dict(_outputs_in(self.model(*positional, **named), ""))


def _outputs_in(answer: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(answer, torch.Tensor):
        yield name or "output", answer
    elif isinstance(answer, dict):
        for key, item in answer.items():
            yield from _outputs_in(item, f"{name}.{key}" if name else str(key))
    elif isinstance(answer, list | tuple):
        for index, item in enumerate(answer):
            yield from _outputs_in(item, f"{name or 'output'}_{index}")
