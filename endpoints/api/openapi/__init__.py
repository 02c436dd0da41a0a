"""The OpenAPI document."""

import re
from collections import defaultdict
from importlib.metadata import version
from typing import Any

from endpoints.api.openapi.routes import BYTES, Route, routes
from endpoints.api.openapi.schemas import TEXT, Schema, components, named

_ABOUT = (
    "Every path under /v1/projects is under /v1beta1/projects too, and an operation is also found "
    "under its model or endpoint. The paths of TF Serving and Open Inference may name a version."
)


def document() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    for heading, listed in routes().items():
        for route in listed:
            paths[route.path][route.method] = {"tags": [heading], **_describe(route)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Roost", "version": version("roost"), "description": _ABOUT},
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": components(),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(route: Route) -> dict[str, Any]:
    in_path = [
        {"name": name, "in": "path", "required": True}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    in_query = [{"name": name, "in": "query"} for name in route.query.split()]
    failed = {"description": "It was refused, or it failed.", **_content(named("Error"))}
    described: dict[str, Any] = {
        "summary": route.summary,
        "parameters": [parameter | {"schema": TEXT} for parameter in in_path + in_query],
        "responses": {
            "2XX": {"description": "It was done.", **_content(route.reply)},
            "4XX": failed,
            "5XX": failed,
        },
    }
    if route.method == "put":
        described["responses"]["308"] = {"description": "More is to come."}
    if route.body is not None:
        described["requestBody"] = {"required": True, **_content(route.body)}
    return described if route.needs_key else described | {"security": []}


def _content(schema: Schema) -> dict[str, Any]:
    return {"content": {"*/*": {}} if schema is BYTES else {"application/json": {"schema": schema}}}
