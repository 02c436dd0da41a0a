"""An instance that a version can answer, and lines that send it."""

import json
import shlex
from contextlib import suppress
from typing import Any, NamedTuple

from endpoints import artifacts
from endpoints.models import Endpoint, Version

MAX_FORM_FIELDS = 60
MAX_VALUES = 2000
MAX_CHOICES = 200
SNIPPET_CHARACTERS = 600

_TEXTS = {
    "embed": "Hens roost at dusk.",
    "rerank": {"query": "When do hens sleep?", "text": "Hens roost at dusk."},
    "generate": {"prompt": "Where do hens sleep?", "max_new_tokens": 64},
}


class FormField(NamedTuple):
    name: str
    dtype: str
    value: str
    choices: list[Any]


def inputs_of(version: Version, may_read: bool) -> list[dict[str, Any]]:
    """Categories and typical values are of the training data, so a caller gets neither."""
    hidden = () if may_read else ("categories", "typical")
    return [
        {k: v for k, v in field.items() if k not in hidden} for field in version.signature["inputs"]
    ]


def instance_for(version: Version, may_read: bool) -> Any:
    """The first of its examples, or else one made up from its signature."""
    inputs = inputs_of(version, may_read)
    if may_read and version.example_counts:
        with suppress(OSError, LookupError):
            return artifacts.preview_of(version.artifact_id)["instances"][0]
    if task := version.signature.get("task"):
        return _TEXTS[task]
    values = {field["name"]: _made_up(field) for field in inputs}
    if version.signature["layout"] != "columns" and len(inputs) < 2:
        return next(iter(values.values()), "text")
    return values if version.signature.get("named", True) else list(values.values())


def _made_up(field: dict[str, Any]) -> Any:
    """Not quite the typical value, which is an explanation's baseline and would show nothing."""
    dtype = field["dtype"]
    plain = {"string": "text", "bytes": "text", "bool": False}.get(dtype, 1)
    value = field.get("typical", next(iter(field.get("categories") or ()), plain))
    if dtype.startswith("datetime"):
        value = "2020-01-01T00:00:00"
    elif type(value) is float and not field.get("categories"):
        value = round(value * 1.2) if "int" in dtype else float(f"{value * 1.2:.2g}")
    count = 1
    for size in reversed(field.get("shape", ())):
        if (count := count * (size or 1)) > MAX_VALUES:
            return []
        value = [value] * (size or 1)
    return value


def form_fields(version: Version, instance: Any, may_read: bool) -> list[FormField]:
    """Empty for a model that is better asked in JSON."""
    inputs = inputs_of(version, may_read)
    if version.signature["layout"] != "columns" or len(inputs) > MAX_FORM_FIELDS:
        return []
    if isinstance(instance, dict):
        folded = {name.casefold(): value for name, value in instance.items()}
        instance = [folded.get(field["name"].casefold()) for field in inputs]
    values = instance if isinstance(instance, list) else [instance]
    return [
        FormField(
            field["name"],
            field["dtype"],
            "" if value is None else value if isinstance(value, str) else json.dumps(value),
            (field.get("categories") or [])[:MAX_CHOICES],
        )
        for field, value in zip(inputs, values, strict=False)
    ]


def snippets(endpoint: Endpoint, origin: str, instance: Any) -> dict[str, str]:
    url = f"{origin}/v1/{endpoint.name}:predict"
    is_short = len(body := json.dumps({"instances": [instance]})) <= SNIPPET_CHARACTERS
    key = "" if endpoint.public else ' -H "Authorization: Bearer $ROOST_TOKEN"'
    data = shlex.quote(body) if is_short else "@request.json"
    headers = '    headers={"Authorization": f"Bearer {os.environ[\'ROOST_TOKEN\']}"},\n'
    return {
        "curl": f"curl{key} \\\n  -d {data} \\\n  {shlex.quote(url)}",
        "Python": f"import {'' if endpoint.public else 'os, '}requests\n\n"
        f"reply = requests.post(\n    {url!r},\n{'' if endpoint.public else headers}"
        f"    json={repr({'instances': [instance]}) if is_short else 'request'},\n)\n"
        'print(reply.json()["predictions"])',
    }
