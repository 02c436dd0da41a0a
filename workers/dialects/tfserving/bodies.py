"""What the JSON bodies of all TF Serving's calls have in common. The wording is its own."""

import json
from array import array
from typing import Any

import numpy as np

from workers.dialects import json_text
from workers.errors import BadRequest
from workers.signature import Signature
from workers.tensors import Array, Tensors

DEFAULT_SIGNATURE = "serving_default"
SHOWN_CHARACTERS = 200

_POWERS = np.array([float(10**power) for power in range(20)])
_JSON_TYPES = {dict: "Object", list: "Array", str: "String", int: "Number", float: "Number"}


def read_object(body: bytes) -> dict[str, Any]:
    if not body.strip():
        raise BadRequest("JSON Parse error: The document is empty")
    try:
        request = json_text.parse(body)
    except BadRequest as error:
        cause = error.__context__
        if isinstance(cause, json.JSONDecodeError):
            raise BadRequest(f"JSON Parse error: {cause.msg}. at offset: {cause.pos}") from None
        raise BadRequest(f"JSON Parse error: {error}") from None
    if type(request) is not dict:
        raise malformed(request, "Is not object")
    return request


def signature_name_in(request: dict[str, Any]) -> str:
    if type(name := request.get("signature_name", "")) is not str:
        problem = "not formatted correctly. 'signature_name' key must be a string value."
        raise malformed(request, problem)
    return name


def method_called(name: str, signature: Signature, default: str = "") -> str:
    """It need not exist. A model of any other kind also has its default as `serving_default`."""
    if signature.signature_defs:
        usual = signature.default_method if DEFAULT_SIGNATURE in signature.methods else ""
        return name or default or usual or DEFAULT_SIGNATURE
    return (default or signature.default_method) if name in ("", DEFAULT_SIGNATURE) else name


def malformed(value: Any, problem: str) -> BadRequest:
    return BadRequest(f"JSON Value: {spell(value)} {problem}")


def spell(value: Any) -> str:
    """Its start, without writing out the rest."""
    text = ""
    encoder = json.JSONEncoder(separators=(",", ":"), default=lambda array: array[:9].tolist())
    for piece in encoder.iterencode(value):
        if len(text := text + piece) > SHOWN_CHARACTERS:
            return f"{text[:SHOWN_CHARACTERS]}..."
    return text


def json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value)) or ("Null" if value is None else str(value))


def with_own_digits(outputs: Tensors) -> Tensors:
    """TF Serving prints a float32 with 6 digits if that reads back, and otherwise with 9.

    The shortest spelling would be the same float32, but another number to a client of doubles.
    """
    return {k: _rounded(v) if v.dtype == np.float32 else v for k, v in outputs.items()}


def _rounded(singles: Array) -> Array:
    if singles.size <= 8:  # Fewer than would pay for NumPy's calls.
        exact = singles.reshape(-1).tolist()
        short = array("f", (six := [float(f"{value:.6g}") for value in exact]))
        picked = [
            s if back == e else float(f"{e:.9g}")
            for e, s, back in zip(exact, six, short, strict=True)
        ]
        return np.array(picked).reshape(singles.shape)
    doubles = singles.astype(np.float64)
    places = 5 - np.floor(np.log10(np.abs(doubles)))
    # Only these powers of ten are exact. The few numbers beyond them are spelled one by one.
    usual = (places >= 0) & (places < 20)
    scale = _POWERS.take(np.where(usual, places, 0).astype(np.intp))
    six_digits, nine_digits = (np.rint(doubles * each) / each for each in (scale, scale * 1000))
    rounded: Array = np.where(six_digits.astype(np.float32) == singles, six_digits, nine_digits)
    for at in np.flatnonzero(~usual & np.isfinite(places)).tolist():
        rounded.flat[at] = _rounded(singles.reshape(-1)[at : at + 1])[0]
    return rounded
