"""Reading request bodies the way Google's JSON mapping spells them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rest_framework import serializers

from endpoints.errors import invalid

_WHOLE_FIELDS = {"client_connection_config.inference_timeout": "client_connection_config"}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), name)


class Message(serializers.Serializer[Any]):
    """Takes keys in camelCase or snake_case, and null for a field that is left out.

    A field that Roost does not act on is refused by name, unless it is empty or is listed in
    `ignored`: what only a server sets, and what would change nothing here.
    """

    ignored = ""
    reasons: Mapping[str, str] = {}
    """For refused fields that deserve more than the usual words."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            data = {snake_case(key): value for key, value in data.items() if value is not None}
            known = {*self.fields, *self.ignored.split()}
            for key, value in data.items():
                if key not in known and _is_set(value):
                    reason = self.reasons.get(key, "Roost does not support it.")
                    raise serializers.ValidationError({ascii(key[:80])[1:-1]: reason})
        return super().to_internal_value(data)

    @classmethod
    def read(cls, data: Any, partial: bool = False) -> dict[str, Any]:
        message = cls(data=data, partial=partial)
        if not message.is_valid():
            raise invalid(next(_sentences(message.errors, "")))
        return dict(message.validated_data)

    @classmethod
    def read_update(
        cls, data: Any, mask: Any, blanks: Mapping[str, Any]
    ) -> tuple[dict[str, Any], str]:
        """The masked fields and the etag. `blanks` has what each field is if it is left out."""
        if not isinstance(data, Mapping):
            raise invalid("The body must be a JSON object.")
        paths = {_WHOLE_FIELDS.get(path, path) for path in read_mask(mask)}
        if fixed := sorted(paths - blanks.keys()):
            changeable = ", ".join(map(camel_case, blanks))
            raise invalid(f"updateMask: {camel_case(fixed[0])} is not one of {changeable}.")
        given = {snake_case(key): value for key, value in data.items() if value is not None}
        # A misspelt field would otherwise read as one that is left out, and so be emptied.
        known = {*cls().fields, *cls.ignored.split()}
        unknown = [key for key, value in given.items() if value and key not in known]
        if unknown and paths - given.keys():
            raise invalid(f"{camel_case(unknown[0][:80])!a} is not a field of this resource.")
        masked = {field: given.get(field, blanks[field]) for field in paths}
        return cls.read(masked, partial=True), str(given.get("etag", ""))


class Stored(Message):
    """A message that is kept, and shown again, in Vertex's own spelling."""

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        fields = super().to_internal_value(data).items()
        return {camel_case(name): value for name, value in fields if value or value == {}}


def _is_set(value: Any) -> bool:
    return bool(value) and not (isinstance(value, str) and value.endswith("_UNSPECIFIED"))


def _sentences(errors: Any, path: str) -> Iterator[str]:
    if isinstance(errors, Mapping):
        for key, inner in errors.items():
            step = "" if key == "non_field_errors" else f".{camel_case(str(key))}"
            yield from _sentences(inner, path + step)
    elif isinstance(errors, list):
        for inner in errors:
            yield from _sentences(inner, path)
    else:
        yield f"{path.lstrip('.') or 'The body'}: {errors}"


def read_mask(mask: Any) -> list[str]:
    """An update mask, as "a,bC" or as {"paths": [...]}, in snake_case."""
    paths = mask.get("paths") if isinstance(mask, Mapping) else mask
    if isinstance(paths, str):
        paths = paths.split(",")
    if not (isinstance(paths, Sequence) and any(paths)):
        raise invalid("updateMask is required: name the fields to change.")
    return [snake_case(str(path).strip()) for path in paths]


class Seconds(serializers.IntegerField):
    """A duration, as "30s" or as {"seconds": 30}, rounded up."""

    def to_internal_value(self, data: Any) -> int:
        seconds = data.get("seconds", 0) if isinstance(data, Mapping) else data
        try:
            return math.ceil(float(str(seconds).removesuffix("s")))
        except (OverflowError, ValueError):
            raise serializers.ValidationError('Expected a duration such as "30s".') from None


def pattern(regex: str, rule: str, **options: Any) -> serializers.RegexField:
    return serializers.RegexField(rf"\A(?:{regex})\Z", error_messages={"invalid": rule}, **options)
