"""What the JSON bodies of all TF Serving's calls have in common. The wording is its own."""

import json
from typing import Any

from workers.dialects import json_text
from workers.errors import BadRequest
from workers.signature import DEFAULT_SIGNATURE, Signature

SHOWN_CHARACTERS = 200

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
