"""Lindorm's `infer`."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from workers.dialects import json_text
from workers.dialects.base import Body, Decoded, Served
from workers.dialects.text import base
from workers.dialects.text.base import TextDialect, Turns, read
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Signature
from workers.tensors import Tensors
from workers.texts import MAX_TEXTS, Piece

_OPENING = b'{"code":0,"msg":"SUCCESS","success":true,"data":'


def _enveloped(data: Any) -> bytes:
    return b"%s%s}" % (_OPENING, json_text.write(data))


class _Params(Struct, rename="camel"):
    normalize: bool | None = None
    batch_size: Annotated[int, Meta(ge=1)] | None = None
    """It is checked and no more. Batches are by tokens, and no answer depends on them."""
    top_k: Annotated[int, Meta(ge=-1, le=10_000)] | None = None
    method: str | None = None


class _Item(Struct):
    image: str | None = None
    text: str | None = None


class _Columns(Struct):
    images: list[str] | None = None
    texts: list[str] | None = None


class _Embed(Struct):
    input: str | list[str | _Item] | _Columns
    params: _Params | None = None


class Embed(TextDialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        super().__init__(signature, head, served)
        self.most_rows = int(head.settings.partition(" ")[2] or MAX_TEXTS)

    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Embed)
        items, params = request.input, request.params or _Params()
        if isinstance(items, _Columns):
            images, texts = items.images or [], items.texts or []
            if images and texts and len(images) != len(texts):
                raise BadRequest("With both images and texts, each image needs its text")
            items = [*map(_Item, images, texts)] or [*map(_Item, images)] or [*texts]
        contents = [
            each
            if isinstance(each, str)
            else base.content_of(each.text, each.image, f"input[{row}]")
            for row, each in enumerate([items] if isinstance(items, str) else items)
        ]
        wish = params.normalize is not False, isinstance(items, str)
        return self.rows(wish, params.method, content=contents)

    def write(self, outputs: Tensors, wish: Any) -> Body:
        normalises, is_single = wish
        vectors = base.normalised(outputs["embedding"]) if normalises else outputs["embedding"]
        return _enveloped(vectors[0] if is_single else vectors)


class _Query(Struct):
    query: str
    chunks: list[str]


class _Rerank(Struct):
    input: _Query
    params: _Params | None = None


class Rerank(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Rerank)
        chunks, params = request.input.chunks, request.params or _Params()
        if params.top_k == 0:
            raise BadRequest("topK must be 1 to 10,000, or -1 for all")
        wish = chunks, None if params.top_k == -1 else params.top_k
        return self.rows(
            wish, params.method, query=[request.input.query] * len(chunks), text=chunks
        )

    def write(self, outputs: Tensors, wish: Any) -> Body:
        (chunks, most), scores = wish, outputs["score"]
        best = base.ranked(scores, most)
        return _enveloped([{"chunk": chunks[at], "score": scores[at], "index": at} for at in best])


class _Generate(Struct):
    input: str
    params: dict[str, Any] | None = None


class Generate(TextDialect):
    def decode(self, body: bytes) -> Decoded:
        request = read(body, _Generate)
        return self.rows(
            None, prompt=[base.prompt_of(request.input, request.params or {}, "params")]
        )

    def write(self, outputs: Tensors, wish: Any) -> Body:
        return (_stream if self.head.settings.startswith("on") else _whole)(outputs["pieces"][0])


def _whole(pieces: Iterator[Piece]) -> Turns:
    return _enveloped({"output": (yield from base.gathered(pieces)).text})


def _stream(pieces: Iterator[Piece]) -> Turns:
    """One JSON document, whose list grows."""
    yield _OPENING + b'{"outputs":[""'
    for piece in pieces:
        yield b"," + json_text.write(piece.text) if piece.text else None
    return b"]}}"
