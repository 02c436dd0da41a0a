"""What every dialect of a text model does: read a typed body, and make its rows."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from workers.dialects.base import Body, Decoded, Dialect, Part, Served, each_part
from workers.dialects.vertex import check_method
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Signature
from workers.tensors import Array, Tensors, of_objects
from workers.texts import MAX_TEXTS, Pictured, Piece, Prompt, check_lengths

T = TypeVar("T")
Turns = Generator[bytes | None, None, bytes]


class TextDialect(Dialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self.signature, self.head, self.served = signature, head, served
        self.method = check_method(head.method or signature.default_method, signature)
        self.most_rows = MAX_TEXTS

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[Body]:
        return [self.write(own, part.wish) for part, own in each_part(outputs, parts)]

    def write(self, outputs: Tensors, wish: Any) -> Body:
        raise NotImplementedError

    def rows(self, wish: Any, method: str | None = None, **columns: Sequence[Any]) -> Decoded:
        inputs = {name: of_objects(values) for name, values in columns.items()}
        if not 0 < len(first := next(iter(inputs.values()))) <= self.most_rows:
            raise BadRequest(
                f"A request has 1 to {self.most_rows:,} inputs, and this has {len(first):,}"
            )
        if "prompt" not in inputs:
            check_lengths(inputs)
        if not self.signature.takes_images and Pictured in map(type, first):
            raise BadRequest("This model takes no images")
        return check_method(method or self.method, self.signature), inputs, wish


def read(body: bytes, kind: type[T]) -> T:
    try:
        # Not strictly, since some clients quote their numbers.
        return msgspec.json.decode(body, type=kind, strict=False)
    except RecursionError:
        raise BadRequest("The body is nested too deeply") from None
    except ValueError as error:
        raise BadRequest(str(error).replace("`$.", "`").replace("`$`", "the body")) from None


def convert(value: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except ValueError as error:
        raise BadRequest(f"{where}: {str(error).replace('`$.', '`')}") from None


def prompt_of(messages: str | list[dict[str, Any]], options: dict[str, Any], where: str) -> Prompt:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    given = {name: value for name, value in options.items() if value is not None}
    return convert(given | {"messages": messages}, Prompt, where)


def sampling(options: dict[str, Any]) -> dict[str, Any]:
    """Outside transformers' own terms, to give a temperature or top_p is to ask for sampling."""
    asks = any(options.get(name) is not None for name in ("temperature", "top_p"))
    return {"do_sample": asks or None} | options


def content_of(text: str | None, image: str | None, where: str) -> str | Pictured:
    if image:
        return Pictured(image, text or None)
    if text is None:
        raise BadRequest(f"{where} needs a text or an image")
    return text


def normalised(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, np.float32(1e-12)))


def shortened(vectors: Array, dimensions: int | None) -> Array:
    if dimensions is None or dimensions == vectors.shape[1]:
        return vectors
    if not 0 < dimensions < vectors.shape[1]:
        raise BadRequest(f"The dimensions must be 1 to {vectors.shape[1]}")
    return normalised(vectors[:, :dimensions])


def ranked(scores: Array, most: int | None) -> list[int]:
    """The best first, and of equals the earlier."""
    return [*map(int, np.argsort(-scores, kind="stable")[:most])]


def gathered(pieces: Iterator[Piece]) -> Generator[None, None, Piece]:
    """The last piece, with the whole text."""
    texts = []
    for piece in pieces:
        texts.append(piece.text)
        if not piece.finish:
            yield None
    return piece._replace(text="".join(texts))
