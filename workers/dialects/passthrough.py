"""For a predictor, which is handed the request's body and gives the reply's."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from workers.dialects import json_text
from workers.dialects.base import Body, Dialect, Part, Typed
from workers.dialects.instances import check_instances
from workers.dialects.vertex import read_request, write_predictions
from workers.tensors import Rows, Tensors, of_objects


class WholeBodyDialect(Dialect):
    def __init__(self, verb: str, is_json: bool, accept: str) -> None:
        self._verb = verb
        self._is_json = is_json or verb == "predict"
        self._accept = accept

    def decode(self, body: bytes) -> tuple[str, Tensors]:
        read = read_request if self._verb == "predict" else json_text.parse
        return "predict", {"body": of_objects([read(body) if self._is_json else body])}

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[Body]:
        (reply,) = outputs["reply"]
        if isinstance(reply, Iterator):
            if self._verb == "streamRawPredict":
                return [map(self._chunk, reply)]
            reply = list(reply) if self._verb == "predict" else b"".join(map(self._chunk, reply))
        if self._verb != "predict":
            return [self._raw(reply) if isinstance(reply, bytes | str) else json_text.write(reply)]
        whole = isinstance(reply, dict) and "predictions" in reply
        return [json_text.write(reply if whole else {"predictions": reply})]

    def _raw(self, content: bytes | str, media_type: str = "") -> Typed:
        """A predictor's own bytes are taken to be of the type that the caller asked for."""
        text = isinstance(content, str)
        usual = "text/plain; charset=utf-8" if text else "application/octet-stream"
        return Typed.of(
            content.encode() if isinstance(content, str) else content,
            (media_type or self._accept or usual).encode("latin-1"),
        )

    def _chunk(self, value: Any) -> bytes:
        if isinstance(value, bytes | str):
            return self._raw(value)
        return self._raw(json_text.write(value) + b"\n", "application/x-ndjson")


class InstancesDialect(Dialect):
    """For a predictor that takes batches. All of a body but its instances is the method."""

    def decode(self, body: bytes) -> tuple[str, Rows]:
        request = read_request(body)
        check_instances(instances := request.pop("instances"))
        return json.dumps(request, sort_keys=True) if request else "{}", instances

    def stack(self, rows: Rows) -> Tensors:
        return {"instances": of_objects(rows)}

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        return write_predictions(outputs, parts)
