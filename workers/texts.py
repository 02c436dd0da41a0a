"""What passes between a text model's dialects and its runtime.

task      inputs                               outputs
embed     content: a text, or a `Pictured`     embedding, tokens, truncated
rerank    query, text                          score, tokens, truncated
generate  prompt: a `Prompt`                   pieces: an iterator of `Piece`
"""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from workers.errors import BadRequest
from workers.tensors import Tensors

MAX_TEXT_CHARACTERS = 200_000
MAX_TEXTS = 10_000
MAX_IMAGE_BYTES = 20 << 20
MAX_IMAGE_PIXELS = 40_000_000
MAX_BEAMS = 16


class Pictured(NamedTuple):
    """An image to embed, perhaps with a text."""

    image: str
    """Base64, or a URI."""
    text: str | None = None


class Prompt(Struct, kw_only=True):
    """What is left out is as the model's own generation config has it."""

    messages: list[dict[str, Any]]
    max_new_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_length: Annotated[int, Meta(ge=1)] | None = None
    """As in transformers: for a causal model, it counts the prompt."""
    num_beams: Annotated[int, Meta(ge=1, le=MAX_BEAMS)] | None = None
    do_sample: bool | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    stop: Annotated[
        list[Annotated[str, Meta(min_length=1, max_length=200)]], Meta(max_length=16)
    ] = []


class Piece(NamedTuple):
    """Part of a generated text. It is empty while the model works; the last says why it ended."""

    text: str = ""
    finish: Literal["", "stop", "length"] = ""
    prompt_tokens: int = 0
    new_tokens: int = 0


def check_lengths(inputs: Tensors) -> None:
    """Refuse a long text before a tokenizer spends seconds on what would be cut off anyway."""
    for column in inputs.values():
        for value in column:
            text = value.text if type(value) is Pictured else value
            if text is not None and len(text) > MAX_TEXT_CHARACTERS:
                raise BadRequest(f"A text has at most {MAX_TEXT_CHARACTERS:,} characters")
