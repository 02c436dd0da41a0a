"""The one look that the gateway takes at a body: for a field that decides its route."""

import msgspec

from endpoints.errors import invalid


class _Named(msgspec.Struct):
    camel: str | int | None = msgspec.field(default=None, name="deployedModelId")
    snake: str | int | None = msgspec.field(default=None, name="deployed_model_id")


_decode = msgspec.json.Decoder(_Named).decode


class _Model(msgspec.Struct):
    model: str


_decode_model = msgspec.json.Decoder(_Model).decode


def model_in(body: bytes) -> str:
    try:
        return _decode_model(body).model
    except (RecursionError, ValueError) as error:
        raise invalid(
            f'The body must be JSON with an endpoint\'s id as "model": {error}.'
        ) from None


def deployed_model_id_in(body: bytes) -> str:
    """Empty if there is none. A body that cannot be read is left for a replica to describe."""
    if b"deployedModelId" not in body and b"deployed_model_id" not in body:
        return ""
    # Python's clients send these bare. What they become does not matter, since it is skipped.
    strict = body.removeprefix(b"\xef\xbb\xbf").replace(b"NaN", b"0").replace(b"Infinity", b"0")
    try:
        named = _decode(strict)
    except msgspec.ValidationError as error:
        raise invalid(f"The body is not a request to explain: {error}.") from None
    except (RecursionError, ValueError):
        return ""
    return str(named.camel or named.snake or "")
