"""OpenAI's embeddings and chat completions, and the rerank call that goes with them."""

import base64
import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from workers.dialects import json_text
from workers.dialects.base import Body, Decoded, Typed
from workers.dialects.text import base
from workers.dialects.text.base import TextDialect, Turns, read
from workers.errors import BadRequest
from workers.tensors import Tensors
from workers.texts import Piece

_UNSUPPORTED = (
    "frequency_penalty",
    "functions",
    "logit_bias",
    "logprobs",
    "presence_penalty",
    "tools",
)


def _usage(outputs: Tensors) -> dict[str, int]:
    return dict.fromkeys(["prompt_tokens", "total_tokens"], int(outputs["tokens"].sum()))


class _Embeddings(Struct):
    input: str | list[str]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class Embeddings(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Embeddings)
        texts = [request.input] if isinstance(request.input, str) else request.input
        return self.rows(request, content=texts)

    def write(self, outputs: Tensors, wish: Any) -> Body:
        vectors: Any = base.shortened(outputs["embedding"], wish.dimensions)
        if wish.encoding_format == "base64":
            vectors = [base64.b64encode(each.astype("<f4").tobytes()).decode() for each in vectors]
        data = [
            {"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(vectors)
        ]
        reply = {
            "object": "list",
            "data": data,
            "model": self.served.name,
            "usage": _usage(outputs),
        }
        return json_text.write(reply)


class _Document(Struct):
    text: str


class _Rerank(Struct):
    query: str
    documents: list[str | _Document]
    top_n: Annotated[int, Meta(ge=1)] | None = None
    return_documents: bool = False


class Rerank(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        return self._rows_of(read(body, _Rerank))

    def _rows_of(self, request: _Rerank) -> Decoded:
        texts = [each if isinstance(each, str) else each.text for each in request.documents]
        return self.rows((request, texts), query=[request.query] * len(texts), text=texts)

    def _results(self, outputs: Tensors, wish: Any) -> list[dict[str, Any]]:
        (request, texts), scores = wish, outputs["score"]
        return [
            {"index": at, "relevance_score": scores[at]}
            | ({"document": {"text": texts[at]}} if request.return_documents else {})
            for at in base.ranked(scores, request.top_n)
        ]

    def write(self, outputs: Tensors, wish: Any) -> Body:
        results = self._results(outputs, wish)
        return json_text.write(
            {"results": results, "model": self.served.name, "usage": _usage(outputs)}
        )


class _Nested(Struct):
    input: dict[str, Any]
    parameters: dict[str, Any] | None = None


class DashScopeRerank(Rerank):
    """The same, a level deeper. Lindorm's newer clients send it."""

    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Nested)
        return self._rows_of(
            base.convert(request.input | (request.parameters or {}), _Rerank, "input")
        )

    def write(self, outputs: Tensors, wish: Any) -> Body:
        results = self._results(outputs, wish)
        return json_text.write({"output": {"results": results}, "usage": _usage(outputs)})


class _Part(Struct):
    type: Literal["text"]
    text: str


class _Message(Struct):
    role: str
    content: str | list[_Part]

    def plainly(self) -> dict[str, str]:
        text = (
            self.content if isinstance(self.content, str) else "".join(p.text for p in self.content)
        )
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class _Chat(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1, max_length=10_000)]
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None
    response_format: dict[Literal["type"], Literal["text"]] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None


class Chat(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        request = base.convert(given := read(body, dict[str, Any]), _Chat, "The body")
        if asked := next(filter(given.get, _UNSUPPORTED), None):
            raise BadRequest(f"Roost does not support {asked}")
        options = {name: getattr(request, name) for name in ("temperature", "top_p", "seed")}
        options["max_new_tokens"] = request.max_completion_tokens or request.max_tokens
        options["stop"] = [request.stop] if isinstance(request.stop, str) else request.stop
        messages: list[dict[str, Any]] = [each.plainly() for each in request.messages]
        return self.rows(
            request, prompt=[base.prompt_of(messages, base.sampling(options), "The body")]
        )

    def write(self, outputs: Tensors, wish: Any) -> Body:
        common = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        common["model"], pieces = self.served.name, outputs["pieces"][0]
        if wish.stream:
            return _events(pieces, common, bool((wish.stream_options or {}).get("include_usage")))
        return _completion(pieces, common)


def _counts(last: Piece) -> dict[str, int]:
    counts = {"prompt_tokens": last.prompt_tokens, "completion_tokens": last.new_tokens}
    return counts | {"total_tokens": sum(counts.values())}


def _completion(pieces: Iterator[Piece], common: dict[str, Any]) -> Turns:
    whole = yield from base.gathered(pieces)
    message = {"role": "assistant", "content": whole.text}
    choices = [{"index": 0, "message": message, "finish_reason": whole.finish}]
    return json_text.write(
        common | {"object": "chat.completion", "choices": choices, "usage": _counts(whole)}
    )


def _events(pieces: Iterator[Piece], common: dict[str, Any], with_usage: bool) -> Turns:
    def event(**fields: Any) -> bytes:
        data = json_text.write(common | {"object": "chat.completion.chunk", **fields})
        return Typed.of(b"data: %s\n\n" % data, b"text/event-stream")

    def choice(finish: str | None = None, **delta: str) -> bytes:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    yield choice(role="assistant", content="")
    for piece in pieces:
        yield choice(content=piece.text) if piece.text else None
    usage = event(choices=[], usage=_counts(piece)) if with_usage else b""
    return choice(piece.finish) + usage + b"data: [DONE]\n\n"
