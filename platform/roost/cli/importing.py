"""What `deploy`, `rollout` and `replay` share: from a file to a version."""

import functools
import json
import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import click

from endpoints.names import ID
from roost.cli.output import progress, say
from roost.cli.upload import uri_of
from roost.client import Client, Failed, Json, Refused

SHOWN_INPUTS = 8

T = TypeVar("T")


class Source(NamedTuple):
    """A path, a URI or `MODEL@VERSION`, with what the options say of it."""

    location: str
    model_id: str
    described: Json = {}
    examples: str | None = None


def _check_id(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(ID, value):
        raise click.BadParameter("use up to 63 letters, digits, '_', '.' or '-'.")
    return value


_JSON_FILE = click.File("rb")
_OPTIONS = [
    click.argument("location", metavar="PATH_OR_URI"),
    click.option("--endpoint", required=True, callback=_check_id, help="The endpoint's id."),
    click.option("--model", callback=_check_id, help="The model to add to. [default: as that]"),
    click.option(
        "--examples",
        metavar="FILE",
        help="CSV, Parquet or JSON Lines. A column `expected` gates the import.",
    ),
    click.option("--signature", type=_JSON_FILE, help="JSON that declares or corrects the inputs."),
    click.option("--method", help="What answers by default, such as predict_proba."),
    click.option("--predictor", metavar="MODULE.CLASS", help="[default: the one in predictor.py]"),
    click.option(
        "--task",
        type=click.Choice(["embed", "rerank", "generate"]),
        help="Of a Hugging Face model. [default: as its config says]",
    ),
    click.option("--trust-remote-code", is_flag=True, help="Run the code that comes with it."),
    click.option(
        "--image-prefix",
        metavar="URI[=URL]",
        multiple=True,
        help="Callers may name images under it. The URL is where it is: file, http or https.",
    ),
    click.option("--explanation-spec", type=_JSON_FILE, help="Vertex's explanationSpec, as JSON."),
    click.option("--command", metavar="LINE", help="Start your own server, in the folder, so."),
    click.option("--container-spec", type=_JSON_FILE, help="Vertex's containerSpec, as JSON."),
]


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that describe a model, as `source`, and `endpoint`."""

    @functools.wraps(command)
    def wrapper(location: str, model: str | None, examples: str | None, **options: Any) -> None:
        flags = {name: options.pop(name) for name in ("method", "predictor", "task")}
        flags["trustRemoteCode"] = options.pop("trust_remote_code")
        prefixes = (each.partition("=") for each in options.pop("image_prefix"))
        flags["imagePrefixes"] = {prefix: place or prefix for prefix, _, place in prefixes}
        declared = _read_object(options.pop("signature"), "--signature")
        container_spec = _read_object(options.pop("container_spec"), "--container-spec")
        if line := options.pop("command"):
            container_spec["command"] = ["sh", "-c", line]
        described = {
            "signature": declared | {name: value for name, value in flags.items() if value},
            "explanationSpec": _read_object(options.pop("explanation_spec"), "--explanation-spec"),
            "containerSpec": container_spec,
        }
        source = Source(location, model or options["endpoint"], described, examples)
        command(source=source, **options)

    decorated: Callable[..., None] = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _read_object(file: BinaryIO | None, option: str) -> Json:
    try:
        return {**(json.load(file) if file else {})}
    except (TypeError, ValueError) as error:
        raise click.ClickException(f"{option} must hold a JSON object: {error}") from None


def version_of(client: Client, source: Source) -> str:
    """The name of the version that it is, once imported."""
    if re.fullmatch(rf"{ID}@[\w.-]+", source.location) and not Path(source.location).exists():
        if source.examples or any(source.described.values()):
            raise click.UsageError("Options that describe a model are for a file, not a version.")
        found = client.call("GET", client.model(source.location))
        return f"{found['name'].partition('@')[0]}@{found['versionId']}"
    return again_if_taken(lambda: _import(client, source))


def _import(client: Client, source: Source) -> str:
    model: Json = {"displayName": source.model_id, **source.described}
    model["examplesUri"] = uri_of(client, source.examples) if source.examples else None
    model["artifactUri"] = uri_of(client, source.location)
    name = client.model(source.model_id)
    request: Json = {"model": model}
    request |= {"parentModel": name} if client.find(name) else {"modelId": source.model_id}
    with progress("Importing"):
        result = client.finish(client.call("POST", f"{client.parent}/models:upload", request))
    return f"{result['model']}@{result['modelVersionId']}"


def again_if_taken(find_or_create: Callable[[], T]) -> T:
    """Another command may create the same model or endpoint first."""
    try:
        return find_or_create()
    except (Failed, Refused) as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        return find_or_create()


def make_default(client: Client, version: str) -> Json:
    return client.call("POST", f"{version}:mergeVersionAliases", {"versionAliases": ["default"]})


def show_version(version: Json) -> None:
    signature, examples = version["signature"], version["examples"]
    how = "compiled." if version["compiled"] else f"run as it is. {version['noPlanReason']}"
    say(f"Version {version['versionId']}: {signature['interface']}, {how}")
    if inputs := [f"{field['name']} {field['dtype']}" for field in signature["inputs"]]:
        more = f" and {len(inputs) - SHOWN_INPUTS} more" * (len(inputs) > SHOWN_INPUTS)
        say(f"It takes {', '.join(inputs[:SHOWN_INPUTS])}{more}.")
    if examples:
        checked = "all as expected" if examples["expected"] else "which have no column `expected`"
        say(f"It answered {examples['instances']:,} examples, {checked}.")
