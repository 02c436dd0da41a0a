"""`roost deploy`: from a file to an endpoint that answers."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, BinaryIO, TypeVar

import click

from endpoints.names import (
    DEFAULT_LOCATION,
    DEFAULT_PROJECT,
    ID,
    Parent,
)
from endpoints.policies.traffic import NEW_MODEL, Split, share_out
from roost.cli.client import Client, Failed, Json, Refused, with_client
from roost.cli.output import last_part, progress, say, show_json
from roost.cli.traffic import ReplicaRange, show_deployed_models
from roost.cli.upload import uri_of
from roost.home import Home

SHOWN_INPUTS = 8

T = TypeVar("T")


def _check_id(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(ID, value):
        raise click.BadParameter("use up to 63 letters, digits, '_', '.' or '-'.")
    return value


@click.command()
@click.argument("source", metavar="PATH_OR_URI")
@click.option("--endpoint", required=True, callback=_check_id, help="It is created if it is new.")
@click.option("--model", callback=_check_id, help="The model to add to. [default: as the endpoint]")
@click.option(
    "--traffic",
    type=click.IntRange(0, 100),
    default=100,
    show_default=True,
    help="Its percent. The others keep their proportions.",
)
@click.option("--replicas", type=ReplicaRange(), default="1", show_default=True)
@click.option("--public", is_flag=True, help="Let anyone predict, with no key.")
@click.option(
    "--examples",
    metavar="FILE",
    help="CSV, Parquet or JSON Lines. A column `expected` gates the deploy.",
)
@click.option(
    "--signature", type=click.File("rb"), help="JSON that declares or corrects the inputs."
)
@click.option("--method", help="What answers by default, such as predict_proba.")
@click.option("--predictor", metavar="MODULE.CLASS", help="[default: the class in predictor.py]")
@click.option(
    "--explanation-spec", type=click.File("rb"), help="Vertex's explanationSpec, as JSON."
)
@click.option("--command", metavar="LINE", help="Start your own server, in the folder, with this.")
@click.option("--container-spec", type=click.File("rb"), help="Vertex's containerSpec, as JSON.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="The limit for each replica.")
@with_client
def deploy(client: Client, source: str, endpoint: str, model: str | None, **options: Any) -> None:
    """Import a model file or folder as a new version, and deploy it."""
    flags = {name: options.pop(name) for name in ("method", "predictor")}
    declared = _read_object(options.pop("signature"), "--signature")
    described = {
        "signature": declared | {name: value for name, value in flags.items() if value},
        "explanationSpec": _read_object(options.pop("explanation_spec"), "--explanation-spec"),
    }
    container_spec = _read_object(options.pop("container_spec"), "--container-spec")
    if command := options.pop("command"):
        container_spec["command"] = ["sh", "-c", command]
    described["containerSpec"] = container_spec
    version, deployed = deploy_source(
        client, source, endpoint, model or endpoint, described, **options
    )
    result = client.call("GET", client.endpoint(endpoint))
    url = f"{client.url}/v1/{result['name']}:predict"
    if client.as_json:
        show_json({"url": url, "deployedModel": deployed, "model": version, "endpoint": result})
        return
    _show_version(version)
    show_deployed_models(result)
    split = result["trafficSplit"]
    if not split.get(deployed["id"]):
        say(f"It has no traffic. To give it all: roost traffic {endpoint} {deployed['id']}=100")
        return
    say(f"It answers at {url}")
    if 0 in split.values():
        say(f"To stop what has no traffic: roost undeploy {endpoint} --idle")


def _read_object(file: BinaryIO | None, option: str) -> Json:
    try:
        return {**(json.load(file) if file else {})}
    except (TypeError, ValueError) as error:
        raise click.ClickException(f"{option} must hold a JSON object: {error}") from None


def _show_version(version: Json) -> None:
    signature, examples = version["signature"], version["examples"]
    how = "compiled." if version["compiled"] else f"run as it is. {version['noPlanReason']}"
    say(f"Version {version['versionId']}: {signature['interface']}, {how}")
    if inputs := [f"{field['name']} {field['dtype']}" for field in signature["inputs"]]:
        more = f" and {len(inputs) - SHOWN_INPUTS} more" * (len(inputs) > SHOWN_INPUTS)
        say(f"It takes {', '.join(inputs[:SHOWN_INPUTS])}{more}.")
    if examples:
        checked = "all as expected" if examples["expected"] else "which have no column `expected`"
        say(f"It answered {examples['instances']:,} examples, {checked}.")


def deploy_source(
    client: Client,
    source: str,
    endpoint_id: str,
    model_id: str,
    described: Json,
    *,
    traffic: int = 100,
    replicas: Json | None = None,
    public: bool = False,
    examples: str | None = None,
    memory: int | None = None,
) -> tuple[Json, Json]:
    """The new version, and the deployed model."""
    name = client.endpoint(endpoint_id)
    _split_for(client.find(name), traffic)  # To refuse before the long part.

    def import_version() -> str:
        model: Json = {"displayName": model_id, **described}
        model["examplesUri"] = uri_of(client, examples) if examples else None
        with_artifact = model | {"artifactUri": uri_of(client, source)}
        with progress("Importing"):
            return _import(client, with_artifact, model_id)

    def find_endpoint() -> Json:
        new = f"{client.parent}/endpoints", {"displayName": endpoint_id}
        return client.find(name) or client.finish(client.call("POST", *new, endpointId=endpoint_id))

    version = _again_if_taken(import_version)
    with progress("Starting replicas"):
        request = {
            "deployedModel": {
                "model": version,
                "dedicatedResources": replicas,
                "memoryLimitMb": memory,
            },
            "trafficSplit": _split_for(_again_if_taken(find_endpoint), traffic),
        }
        deployed = client.finish(client.call("POST", f"{name}:deployModel", request))
        if public:
            client.call("PATCH", name, {"public": True}, updateMask="public")
    aliases = {"versionAliases": ["default"] if traffic == 100 else []}
    return client.call("POST", f"{version}:mergeVersionAliases", aliases), deployed["deployedModel"]


def _again_if_taken(find_or_create: Callable[[], T]) -> T:
    """Another deploy may create the same model or endpoint first."""
    try:
        return find_or_create()
    except (Failed, Refused) as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        return find_or_create()


def _split_for(endpoint: Json | None, percent: int) -> Split:
    current = endpoint["trafficSplit"] if endpoint else {}
    if current:
        return share_out(current, 100 - percent) | {NEW_MODEL: percent}
    if 0 < percent < 100:
        raise click.ClickException(f"No other model is there to take the other {100 - percent}%.")
    return {NEW_MODEL: 100} if percent else {}


def _import(client: Client, model: Json, model_id: str) -> str:
    name = client.model(model_id)
    request: Json = {"model": model}
    request |= {"parentModel": name} if client.find(name) else {"modelId": model_id}
    result = client.finish(client.call("POST", f"{client.parent}/models:upload", request))
    return f"{result['model']}@{result['modelVersionId']}"


@click.command(hidden=True)
def demo() -> None:
    """What `roost up --demo` runs once Roost is ready."""
    client, home = Client(Parent(DEFAULT_PROJECT, DEFAULT_LOCATION)), Home.from_environment()
    name = client.endpoint("demo")
    if not (client.find(name) or {}).get("deployedModels"):
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/iris.joblib"
            subprocess.run([sys.executable, "-P", "-m", "roost.demo", file], check=True)
            deploy_source(client, file, "demo", "demo", {})
    key = f"$(cat {shlex.quote(str(home.token))})" if home.token.exists() else "$ROOST_TOKEN"
    say(
        f"\nThe endpoint `{last_part(name)}` names an iris from four measurements. Try it:\n\n"
        f'  curl -H "Authorization: Bearer {key}" \\\n'
        """    -d '{"instances": [[5.1, 3.5, 1.4, 0.2]]}' \\\n"""
        f"    {client.url}/v1/{name}:predict\n"
    )


COMMANDS = [deploy, demo]
