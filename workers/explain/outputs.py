"""Which of a model's numbers are explained."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from workers.errors import BadRequest, some_fields
from workers.explain import spec
from workers.signature import Signature
from workers.tensors import Array, Tensors, of_objects

SAMPLE_ROWS = 64
_NO_NUMBERS = "The model's predictions are not an array of numbers, or an object that holds one"

_SCORES = ("predict_proba", "decision_function")
_BY_CLASS = (*_SCORES, "predict", "predict_log_proba")


def method_to_explain(signature: Signature, asked: str) -> str:
    """A label is no quantity, so the score behind it is explained."""
    outputs = signature.methods.get(asked) or ()
    labels = signature.classes or not all(field.dtype.startswith("float") for field in outputs)
    if asked != "predict" or not labels:
        return asked
    score = next((method for method in _SCORES if method in signature.methods), asked)
    if score == asked and not signature.classes and signature.interface.startswith("sklearn."):
        raise BadRequest(
            "The model's predictions are labels with no score behind them: name another method "
            "in parameters.method"
        )
    return score


class Scores:
    """Reads the numbers to explain from a model's outputs, as it found them in a sample."""

    def __init__(
        self, signature: Signature, method: str, said: Mapping[str, spec.Output], sample: Tensors
    ) -> None:
        key, self._said = next(iter(said.items()), ("", spec.Output()))
        wanted = self._said.output_tensor_name or key
        self._classes = signature.classes if method == "predict" else None
        self._doubt: list[str] = []
        rows = {name: array[:SAMPLE_ROWS] for name, array in sample.items()}
        self.tensor = self._choose(rows, wanted) if len(rows) > 1 else next(iter(rows))
        self._path: list[Any] = []
        values = list(rows[self.tensor])
        while isinstance(first := values[0], dict) and (
            wanted in first or not _is_by_class(first, signature)
        ):
            by_key = {
                key: [one[key] for one in values if isinstance(one, dict) and key in one]
                for key in first
            }
            self._path.append(self._choose(by_key, wanted))
            values = by_key[self._path[-1]]
        value = values[0]
        self._keys = list(value) if isinstance(value, dict) else None
        if not (self._classes or self._keys or _kind(value)):
            raise BadRequest(_NO_NUMBERS)

        own = method if self.tensor == "output" and signature.methods.get(method) else self.tensor
        self.name = key or str((own, *self._path)[-1])
        self.shape = np.shape(self._classes or self._keys or value)
        by_class = method in _BY_CLASS and self.shape == (len(signature.classes or ()),)
        self._names = self._keys or (signature.classes if by_class else None)
        if self._said.index_display_name_mapping is not None:
            self._names = self._flat(self._said.index_display_name_mapping)

    def _choose(self, columns: Mapping[Any, Any], wanted: str) -> Any:
        """The one that is named, or else the first that holds floats, or else whole numbers."""
        if wanted in columns:
            return wanted
        kinds = {
            name: min(filter(None, map(_kind, rows)), default="") for name, rows in columns.items()
        }
        floats = [name for name, kind in kinds.items() if kind == "f"]
        if not (numeric := floats or [name for name, kind in kinds.items() if kind]):
            raise BadRequest(_NO_NUMBERS)
        if wanted and len(numeric) > 1:
            raise BadRequest(
                f"metadata.outputs: the predictions have no {wanted!r}, "
                f"only {some_fields(list(map(str, columns)))}"
            )
        if len(numeric) > 1 and not floats:
            self._doubt = list(map(str, numeric))
        return numeric[0]

    def check_choice(self) -> None:
        if self._doubt:
            raise BadRequest(
                f"Name the output to explain in metadata.outputs: {some_fields(self._doubt)}"
            )

    def read(self, outputs: Tensors) -> Array:
        """A row of float64 for each row."""
        answers = outputs[self.tensor]
        if self._classes:
            answers = np.equal.outer(answers.astype(object), of_objects(self._classes))
        try:
            if answers.dtype == object:
                inner = map(self._inside, answers) if self._path or self._keys else answers
                answers = np.array(list(inner), np.float64)
            if answers.shape[1:] == self.shape:
                return answers.reshape(len(answers), -1).astype(np.float64, copy=False)
        except (LookupError, TypeError, ValueError):
            pass
        raise BadRequest(f"The model's {self.name!r} changes its shape from one row to another")

    def choose(self, parameters: spec.Parameters, scores: Array) -> Array:
        """For each row, the places of the scores to explain."""
        if parameters.output_indices and self.shape:
            places = [self._place(index) for index in parameters.output_indices]
            return np.tile(places, (len(scores), 1))
        if (count := parameters.top_k or 1) == 1:
            best: Array = scores.argmax(axis=1, keepdims=True)
            return best
        best_first = np.argsort(-scores, axis=1, kind="stable")
        return np.ascontiguousarray(best_first[:, : None if count < 0 else count])

    def describe(self, outputs: Tensors, row: int, place: int) -> dict[str, Any]:
        described: dict[str, Any] = {"outputName": self.name}
        if self.shape:
            simple = len(self.shape) == 1
            index = [place] if simple else list(map(int, np.unravel_index(place, self.shape)))
            described["outputIndex"] = index
        names = self._names
        if key := self._said.display_name_mapping_key:
            names = self._flat(_field_of(outputs, row, key))
        if names:
            described["outputDisplayName"] = str(names[place])
        return described

    def _inside(self, answer: Any) -> Any:
        for key in self._path:
            answer = answer[key]
        return [answer[key] for key in self._keys] if self._keys else answer

    def _place(self, index: int | list[int]) -> int:
        try:
            return int(np.ravel_multi_index(tuple(np.ravel(index)), self.shape))
        except (TypeError, ValueError):
            shape = list(self.shape)
            raise BadRequest(f"outputIndices: {index} is outside the shape {shape}") from None

    def _flat(self, names: Any) -> list[Any]:
        flat = np.array(names, object).ravel().tolist()
        if len(flat) != (size := int(np.prod(self.shape))):
            raise BadRequest(f"There are {len(flat)} display names for {size} outputs")
        return [name.decode(errors="replace") if type(name) is bytes else name for name in flat]


def _is_by_class(value: dict[Any, Any], signature: Signature) -> bool:
    """ONNX's maps always are. Custom code's objects are if they hold shares of a whole."""
    if signature.interface.startswith("onnxruntime."):
        return True
    shares: list[Any] = [item for item in value.values() if isinstance(item, Real)]
    return len(shares) == len(value) > 1 and abs(float(np.sum(shares)) - 1) < 1e-3


def _kind(value: Any) -> str:
    """As NumPy's kinds: `f` if it holds floats, `i` if only whole numbers, or else nothing."""
    if isinstance(value, dict):
        return min(filter(None, map(_kind, value.values())), default="")
    if isinstance(value, np.ndarray) and value.dtype != object:
        return {"f": "f", "i": "i", "u": "i", "b": "i"}.get(value.dtype.kind, "") * bool(value.size)
    cells = np.array(value, object).ravel().tolist()
    if not cells or not all(isinstance(cell, Real | np.bool_) for cell in cells):
        return ""
    return "f" if any(isinstance(cell, float | np.floating) for cell in cells) else "i"


def _field_of(outputs: Tensors, row: int, key: str) -> Any:
    fields = {name: array[row] for name, array in outputs.items()}
    if len(fields) == 1 and isinstance(only := next(iter(fields.values())), dict):
        fields = only
    if key not in fields:
        raise BadRequest(f"displayNameMappingKey: the predictions have no {key!r}")
    return fields[key]
