"""Explanations as a replica gives them: settled when it starts, and then run in turns."""

import json
import traceback
from typing import Any

from msgspec import to_builtins

from workers.dialects import json_text
from workers.dialects.passthrough import InstancesDialect
from workers.errors import BadRequest, Unservable, summarise
from workers.explain.explainer import Explainer
from workers.explain.spec import Spec
from workers.explain.turns import Turns
from workers.replica.batching import Batcher
from workers.replica.jobs import Failure, Job, Result
from workers.runtimes.base import Runtime
from workers.tensors import Tensors, as_batch, count_rows

_DISABLED = "This deployed model has disableExplanations set."
_OF_TEXT = "A text model has no explanations."


class Explanations:
    def __init__(
        self,
        runtime: Runtime,
        spec: Spec | None,
        examples: list[Any] | None,
        sample: Tensors | None,
    ) -> None:
        """With no spec they are disabled. A spec that says anything must fit the model."""
        self._signature = runtime.signature
        self._batcher = Batcher(runtime)
        self._explainer: Explainer | None = None
        self.settled: dict[str, Any] = {}
        """For the deployed model to show."""
        if spec is None:
            return
        is_stated = spec != Spec()
        if self._signature.task:
            if is_stated:
                raise Unservable(_OF_TEXT)
            self.settled = {"problem": _OF_TEXT}
            return
        try:
            self._explainer = Explainer(runtime, spec, examples)
            # A predictor may do anything, so it is not called for a feature that nobody asked for.
            if is_stated or runtime.signature.layout != "body":
                settled = self._explainer.rehearse(sample)
            else:
                settled = self._explainer.foresee()
        except Exception as error:
            problem = str(error) if isinstance(error, BadRequest) else summarise(error)
            if is_stated:
                message = f"The explanationSpec does not fit. {problem}."
                raise Unservable(message) from error.__cause__
            settled = {"problem": problem}
        self.settled = json.loads(json_text.write(settled))  # With no NumPy values left in it.
        if is_stated:
            self.settled["spec"] = to_builtins(spec)

    def answer(self, body: bytes, default_method: str) -> Turns[Result]:
        if self._explainer is None:
            return Failure(400, _OF_TEXT if self._signature.task else _DISABLED)
        try:
            request = self._explainer.read(body, default_method)
            # By the usual way, so that the predictions and any refusal are those of `:predict`.
            inputs = as_batch(
                self._signature, request.method, request.inputs, count_rows(request.inputs)
            )
            job = Job(None, 0, InstancesDialect(), request.method, inputs)
            while (predictions := self._batcher.run([job])[0]) is None:
                yield
            if not isinstance(predictions, bytes):
                return predictions
            explanations = yield from self._explainer.explain(request)
        except BadRequest as error:
            return Failure(400, str(error))
        except Exception as error:
            traceback.print_exc()
            return Failure(500, f"The explanation failed ({summarise(error)}).")
        return b'{"explanations":%s,%s' % (explanations, predictions[1:])
