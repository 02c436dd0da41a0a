"""From a model, as a request gives it, to an import. The API and the console both use it."""

from typing import Any

from endpoints.api import requests
from endpoints.errors import invalid
from endpoints.models import Operation
from endpoints.names import Parent, new_id, parse_version_name
from endpoints.services import imports


def upload(parent: Parent, api_version: str, data: Any) -> Operation:
    body = requests.UploadModel.read(data)
    model_id = body.get("model_id") or new_id()
    if parent_model := body.get("parent_model"):
        its_parent, model_id, _version = parse_version_name(parent_model)
        if its_parent != parent:
            raise invalid(f"parentModel must be in {parent}.")
    model = body["model"]
    aliases = model.pop("version_aliases", [])
    files = {
        "artifact_uri": model.setdefault("artifact_uri", ""),
        "container_spec": model.get("container_spec", {}),
        "examples_uri": model.pop("examples_uri", None),
        "declaration": model.pop("signature", {}),
        "explanation_spec": model.pop("explanation_spec", {}),
    }
    of_model, of_version = by_table(model)
    return imports.upload(
        parent,
        model_id,
        api_version,
        new_model=not parent_model,
        of_model=of_model,
        of_version=of_version,
        aliases=aliases,
        files=files,
    )


def by_table(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Vertex's one resource is two rows here: the model's fields, and the version's."""
    of_model = {name: fields.pop(name) for name in fields.keys() & {"display_name", "description"}}
    return of_model, {name.removeprefix("version_"): value for name, value in fields.items()}
