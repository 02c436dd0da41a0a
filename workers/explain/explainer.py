"""Answers `:explain` for one deployed model."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from workers.dialects import json_text
from workers.dialects.instances import check_instances, to_tensors
from workers.dialects.vertex import method_of, read_request
from workers.errors import BadRequest
from workers.explain.forms import form_of, group_by_shape, takes_json
from workers.explain.groups import Group
from workers.explain.outputs import method_to_explain
from workers.explain.setups import Setup
from workers.explain.spec import Input, Override, Spec, read
from workers.explain.turns import Pace, Turns, finish
from workers.runtimes.base import Gradients, Runtime
from workers.signature import Signature
from workers.tensors import Tensors, count_rows, of_objects, take_rows

MAX_INSTANCES = 10_000
MAX_PAIRS = 100_000
"""Of an instance and a baseline."""
MAX_ATTRIBUTIONS = 2_000_000
MAX_JSON_VALUES = 250_000
"""In a request to a model that takes any JSON, each of whose values costs some Python."""
MAX_SCORES_HELD = 4_000_000
MAX_MIXED_ROWS = 10_000_000
MAX_MIXED_VALUES = 2_000_000_000

MAX_EXAMPLES = 1000
"""A typical instance is found from this many, evenly spaced."""
MAX_SETUPS = 64
WRITTEN_IN_A_TURN = 5000


class Request(NamedTuple):
    inputs: Tensors
    method: str
    """The one that predicts."""
    explained_method: str
    override: Override | None


class Explainer:
    def __init__(self, runtime: Runtime, spec: Spec, examples: list[Any] | None) -> None:
        self._runtime = runtime
        self._signature = runtime.signature
        self._spec = spec
        some = examples and examples[:: math.ceil(len(examples) / MAX_EXAMPLES)]
        if some and any(None in field.shape for field in self._signature.inputs):
            some = some[:1]  # They may differ in size, and then none is typical.
        self._examples = self._to_tensors(some) if some else None
        self._gradients: dict[str, Gradients] = {}
        self._setups: dict[str, Setup] = {}
        self._pace = Pace()
        if (method := spec.parameters.method) not in ("", "sampledShapleyAttribution"):
            if not runtime.has_gradients:
                raise BadRequest(
                    f"{method} needs gradients, which a {self._signature.interface} does not give: "
                    "use sampledShapleyAttribution"
                )
            if method == "xraiAttribution" and not self._signature.signature_defs:
                raise BadRequest(
                    "xraiAttribution explains only a SavedModel: use integratedGradientsAttribution"
                )
            self._spec = _by_floats(spec, self._signature)

    def rehearse(self, sample: Tensors | None) -> dict[str, Any]:
        """Go as far as the first answers, to find a spec's faults. Returns what it settled on."""
        if (sample := self._examples or sample) is None:
            return self.foresee()
        method = self._methods({}, "")[1]
        sample = take_rows(sample, 0, 1)
        (key,) = group_by_shape(self._signature, sample)
        return finish(Group(self._setup(key, sample), method, sample, self._spec, None).rehearse())

    def foresee(self) -> dict[str, Any]:
        """What can be said without asking the model. No text is typical of other texts."""
        first = next(iter(self._examples.values()))[0] if self._examples else ""
        return {"baselineSource": "examples" if isinstance(first, dict | list) else "zeros"}

    def read(self, body: bytes, default_method: str) -> Request:
        most = MAX_JSON_VALUES if takes_json(self._signature) else MAX_ATTRIBUTIONS
        _check_limit(body.count(b","), most, "values")
        request = read_request(body)
        given = request.get("explanationSpecOverride") or request.get("explanation_spec_override")
        override = read(Override, given, "explanationSpecOverride") if given else None
        methods = self._methods(request, default_method)
        check_instances(instances := request["instances"])
        _check_limit(len(instances), MAX_INSTANCES, "instances")
        return Request(self._to_tensors(instances), *methods, override)

    def explain(self, request: Request) -> Turns[bytes]:
        """A JSON list, with an explanation for each instance."""
        inputs, _, method, override = request
        groups: list[tuple[Sequence[int], Group]] = []
        for key, rows in group_by_shape(self._signature, inputs).items():
            own = inputs if isinstance(rows, range) else {k: v[rows] for k, v in inputs.items()}
            groups.append((rows, Group(self._setup(key, own), method, own, self._spec, override)))
            if len(groups) > 1:
                yield
            yield from groups[-1][1].prepare(self._pace)
        yield from _check_work([group for _, group in groups])

        texts, written = [b""] * count_rows(inputs), 0
        for rows, group in groups:
            found = yield from group.attribute()
            for row, explanation in zip(rows, group.explanations(found), strict=True):
                texts[row] = json_text.write(explanation)
                if (written := written + found.values[0].size + 20) > WRITTEN_IN_A_TURN:
                    written = 0
                    yield
        return b"[%s]" % b",".join(texts)

    def _methods(self, request: dict[str, Any], default: str) -> tuple[str, str]:
        if self._signature.layout == "body":  # A predictor's method is the rest of its request.
            rest = json.dumps({k: v for k, v in request.items() if k == "parameters"})
            return rest, rest
        default = default or self._signature.default_method
        asked = method_of(request.get("parameters"), default, self._signature)
        if self._signature.signature_defs and asked != self._signature.default_method:
            raise BadRequest(
                f"Only the default method, {self._signature.default_method}, is explained"
            )
        return asked, method_to_explain(self._signature, asked)

    def _to_tensors(self, instances: list[Any]) -> Tensors:
        if self._signature.layout == "body":
            return {"instances": of_objects(instances)}
        return to_tensors(instances, self._signature)

    def _setup(self, key: str, sample: Tensors) -> Setup:
        if key not in self._setups:
            if len(self._setups) >= MAX_SETUPS:
                self._setups.clear()
            form = form_of(self._runtime, sample)
            self._setups[key] = Setup(form, self._spec.metadata, self._examples, self._gradients)
        return self._setups[key]


def _by_floats(spec: Spec, signature: Signature) -> Spec:
    """Unless a spec names the inputs, gradients explain those that have any, and hold the rest."""
    floats = {field.name: Input() for field in signature.inputs if field.dtype.startswith("float")}
    if not floats:
        raise BadRequest("Gradients need an input of floats: use sampledShapleyAttribution")
    return replace(spec, metadata=replace(spec.metadata, inputs=spec.metadata.inputs or floats))


def _check_work(groups: Sequence[Group]) -> Turns[None]:
    tasks = [group.task for group in groups]
    pairs = sum(len(task.instances) * len(task.baselines) for task in tasks)
    _check_limit(pairs, MAX_PAIRS, "pairs of an instance and a baseline")
    attributions = sum(task.outputs.size * task.features.count for task in tasks)
    _check_limit(attributions, MAX_ATTRIBUTIONS, "attributions")
    rows = values = 0
    for group in groups:
        _check_limit(
            group.count_scores_held(), MAX_SCORES_HELD, "scores of mixed rows for each instance"
        )
        own = yield from group.count_rows_to_ask()
        rows, values = rows + own, values + own * group.task.instances.shape[1]
    _check_limit(rows, MAX_MIXED_ROWS, "rows for the model to answer")
    _check_limit(values, MAX_MIXED_VALUES, "values in rows for the model to answer")


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadRequest(
            f"This explanation takes {count:,} {what}, and the limit is {limit:,}: ask for fewer "
            "instances, baselines, outputs or paths at once, or group the features"
        )
