"""The examples' gate: a replica that does not reproduce them never takes traffic."""

import math
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from workers.dialects import json_text
from workers.dialects.choosing import dialect_for
from workers.dialects.values import NON_FINITE
from workers.errors import BadRequest, Unservable
from workers.link import CallHead
from workers.replica.batching import Batcher
from workers.replica.jobs import Failure, Job
from workers.runtimes.base import Runtime

EXAMPLES_FILE = ".examples.json"
"""In the artifact. A user's own files never start with a dot."""

PREVIEW_FILE = ".preview.json"
PREVIEW_ROWS = 1000
PREVIEW_BYTES = 1 << 19
RELATIVE_TOLERANCE = 1e-5
SHOWN_ROWS = 10


class Examples(Struct):
    instances: list[Any]
    expected: list[Any] | None = None

    def save(self, artifact: Path) -> None:
        content = json_text.write({"instances": self.instances, "expected": self.expected})
        (artifact / EXAMPLES_FILE).write_bytes(content)

    @classmethod
    def load(cls, artifact: Path) -> "Examples | None":
        path = artifact / EXAMPLES_FILE
        return json.decode(path.read_bytes(), type=cls) if path.exists() else None


def check(runtime: Runtime, examples: Examples, **parameters: Any) -> None:
    """Send the examples as a request would come, and compare the reply."""
    expected, signature = examples.expected, runtime.signature
    method = signature.default_method
    if expected and signature.classes and "predict_proba" in signature.methods:
        shares = isinstance(expected[0], list) and len(expected[0]) == len(signature.classes)
        method = "predict_proba" if shares and method == "predict" else method
        labels = all(value in signature.classes for value in expected)
        method = "predict" if labels else method
    # A SavedModel's examples may differ in length, and its rows may affect each other.
    if signature.signature_defs:
        found = [_predictions(runtime, method, [one])[0] for one in examples.instances]
    else:
        found = _predictions(runtime, method, examples.instances, **parameters)
    if expected is None:
        return
    if not isinstance(found, list) or len(found) != len(expected):
        raise Unservable(
            f"The model did not give one prediction for each of {len(expected)} examples."
        )
    slack = _rounding_of(expected)
    wrong = [
        row
        for row, pair in enumerate(zip(found, expected, strict=True))
        if not _agree(*pair, slack)
    ]
    if wrong:
        shown = (
            f"row {row}: expected {reprlib.repr(expected[row])}, got {reprlib.repr(found[row])}"
            for row in wrong[:SHOWN_ROWS]
        )
        raise Unservable(
            f"{len(wrong)} of {len(found)} examples are not reproduced ({'; '.join(shown)}). "
            "If the model is the right one, check its signature: was it trained on float32?"
        )


def save_preview(runtime: Runtime, examples: Examples, artifact: Path) -> None:
    """Some of them with the model's answers, small enough for the console to read."""
    each_bytes = len(json_text.write(examples.instances[:10])) / min(10, len(examples.instances))
    count = int(min(PREVIEW_ROWS, PREVIEW_BYTES / each_bytes))
    instances = examples.instances[:: math.ceil(len(examples.instances) / max(1, count))][:count]
    predictions = []
    # A predictor is run no more than it must be, and a text model's answers are long.
    if runtime.signature.layout != "body" and not runtime.signature.task:
        with suppress(BadRequest, Unservable):  # It is for the gate to say why.
            predictions = _predictions(runtime, runtime.signature.default_method, instances)
    content = json_text.write({"instances": instances, "predictions": predictions})
    if len(content) <= 4 * PREVIEW_BYTES:
        (artifact / PREVIEW_FILE).write_bytes(content)


def _predictions(runtime: Runtime, method: str, instances: list[Any], **parameters: Any) -> Any:
    dialect = dialect_for(runtime.signature, CallHead("predict", method))
    request = {"instances": instances} | ({"parameters": parameters} if parameters else {})
    job = Job(None, 0, dialect, *dialect.decode(json_text.write(request)))
    result = Batcher(runtime).finish(job)
    if not isinstance(result, bytes):
        assert isinstance(result, Failure)
        raise Unservable(f"The model fails on its examples: {result.message}") from result.error
    return json_text.parse(result)["predictions"]


def _floats(value: Any) -> Iterator[float]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _floats(item)
    elif isinstance(value, float):
        yield value


def _rounding_of(expected: list[Any]) -> float:
    """Half the last place that the file shows, so that rounded answers can be expected."""
    numbers = list(_floats(expected))
    places = next((n for n in range(1, 9) if all(round(x, n) == x for x in numbers)), None)
    whole = all(number.is_integer() for number in numbers)  # Such as labels.
    scale = max(map(abs, numbers), default=0)
    return max(1e-7 * scale, 0.5 * 10.0**-places if places and not whole else 0)


def _agree(found: Any, expected: Any, slack: float) -> bool:
    if isinstance(found, dict) and isinstance(expected, dict):
        return all(key in found and _agree(found[key], expected[key], slack) for key in expected)
    if isinstance(found, list):
        expected = expected if isinstance(expected, list) else [expected]
        pairs = zip(found, expected, strict=False)
        return len(found) == len(expected) and all(_agree(*pair, slack) for pair in pairs)
    if isinstance(found, float) and isinstance(expected, int | float):
        return abs(found - expected) <= slack + RELATIVE_TOLERANCE * abs(expected)
    if expected is None and isinstance(found, str):
        return math.isnan(NON_FINITE.get(found, 0))
    return bool(found == expected)
