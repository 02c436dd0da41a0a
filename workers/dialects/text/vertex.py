"""Text models on Vertex's `:predict`, `:rawPredict` and `:streamRawPredict`."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from workers.dialects import json_text
from workers.dialects.base import Body, Decoded, Typed
from workers.dialects.text import base
from workers.dialects.text.base import TextDialect, Turns, read
from workers.errors import BadRequest
from workers.tensors import Tensors
from workers.texts import Piece

MAX_PROMPTS = 64

_METHODS = {"RETRIEVAL_QUERY": "query", "RETRIEVAL_DOCUMENT": "document"}
_SPELLINGS = {"maxOutputTokens": "max_new_tokens", "max_tokens": "max_new_tokens"}
_SPELLINGS |= {"topP": "top_p", "stopSequences": "stop"}


class _Parameters(Struct, rename="camel"):
    method: str | None = None
    auto_truncate: bool = True
    output_dimensionality: int | None = None


class _Content(Struct):
    content: str | None = None
    text: str | None = None
    image: str | dict[str, str] | None = None
    task_type: str = ""


class _Embed(Struct):
    instances: list[str | _Content]
    parameters: _Parameters | None = None


def _check_whole(outputs: Tensors, parameters: _Parameters) -> None:
    if not parameters.auto_truncate and outputs["truncated"].any():
        row = outputs["truncated"].argmax()
        limit = f"the model's {outputs['tokens'][row]:,} tokens"
        raise BadRequest(f"instances[{row}]: it is longer than {limit}, and autoTruncate is off")


class Embed(TextDialect):
    """Texts get bare vectors. Objects get what Google's own embedding models give."""

    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Embed)
        parameters, contents, tasks = request.parameters or _Parameters(), [], set()
        for row, each in enumerate(request.instances):
            each = _Content(each) if isinstance(each, str) else each
            image = each.image
            if isinstance(image, dict):
                image = image.get("bytesBase64Encoded") or image.get("b64") or image.get("gcsUri")
            text = each.text if each.content is None else each.content
            contents.append(base.content_of(text, image, f"instances[{row}]"))
            tasks.add(_METHODS.get(each.task_type))
        if len(tasks) > 1:
            raise BadRequest("Queries and documents must come in separate requests")
        method = parameters.method or next(iter(tasks & self.signature.methods.keys()), None)
        is_bare = all(type(each) is str for each in request.instances)
        return self.rows((parameters, is_bare), method, content=contents)

    def write(self, outputs: Tensors, wish: Any) -> Body:
        parameters, is_bare = wish
        _check_whole(outputs, parameters)
        vectors = base.shortened(outputs["embedding"], parameters.output_dimensionality)
        if is_bare:
            return json_text.write({"predictions": vectors})
        predictions = [
            {
                "embeddings": {
                    "values": vector,
                    "statistics": {"token_count": count, "truncated": cut},
                }
            }
            for vector, count, cut in zip(
                vectors, outputs["tokens"], outputs["truncated"], strict=True
            )
        ]
        return json_text.write({"predictions": predictions})


class _Pair(Struct):
    query: str
    text: str


class _Rerank(Struct):
    instances: list[_Pair | tuple[str, str]]
    parameters: _Parameters | None = None


class Rerank(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Rerank)
        pairs = [_Pair(*each) if isinstance(each, tuple) else each for each in request.instances]
        columns = {"query": [pair.query for pair in pairs], "text": [pair.text for pair in pairs]}
        parameters = request.parameters or _Parameters()
        return self.rows(parameters, parameters.method, **columns)

    def write(self, outputs: Tensors, wish: Any) -> Body:
        _check_whole(outputs, wish)
        return json_text.write({"predictions": outputs["score"]})


class _Generate(Struct):
    instances: list[str | dict[str, Any]]
    parameters: dict[str, Any] | None = None


class Generate(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        request, prompts = read(body, _Generate), []
        self.most_rows = 1 if self.head.verb == "streamRawPredict" else MAX_PROMPTS
        for row, each in enumerate(request.instances):
            given = (request.parameters or {}) | (
                {"prompt": each} if isinstance(each, str) else each
            )
            text = base.convert(given.pop("prompt", None), str, f"instances[{row}].prompt")
            options = {_SPELLINGS.get(name, name): value for name, value in given.items()}
            prompts.append(base.prompt_of(text, base.sampling(options), f"instances[{row}]"))
        return self.rows(None, prompt=prompts)

    def write(self, outputs: Tensors, wish: Any) -> Body:
        write = _stream if self.head.verb == "streamRawPredict" else _whole
        return write(list(outputs["pieces"]))


def _stream(streams: list[Iterator[Piece]]) -> Turns:
    for piece in streams[0]:
        chunk = Typed.of(piece.text.encode(), b"text/plain; charset=utf-8")
        if piece.finish:
            return chunk
        yield chunk or None
    return b""


def _whole(streams: list[Iterator[Piece]]) -> Turns:
    """They take turns, so that they share the model's steps."""
    running, texts = dict(enumerate(streams)), [""] * len(streams)
    while running:
        for row, stream in list(running.items()):
            texts[row] += (piece := next(stream)).text
            if piece.finish:
                del running[row]
            yield None
    return json_text.write({"predictions": texts})
