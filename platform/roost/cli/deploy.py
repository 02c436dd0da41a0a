"""`roost deploy`: from a file to an endpoint that answers."""

import re
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from endpoints.names import (
    DEFAULT_LOCATION,
    DEFAULT_PROJECT,
    ID,
    UPLOADS_BUCKET,
    Parent,
    is_model_file,
)
from endpoints.policies.traffic import NEW_MODEL, Split, share_out
from roost.cli.client import Client, Json, with_client
from roost.cli.output import last_part, progress, say, show_json
from roost.cli.traffic import ReplicaRange, show_deployed_models
from roost.home import Home

_CHUNK_BYTES = 1 << 20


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
@with_client
def deploy(client: Client, source: str, endpoint: str, model: str | None, **options: Any) -> None:
    """Import a model file or folder as a new version, and deploy it."""
    version, deployed = deploy_source(client, source, endpoint, model or endpoint, **options)
    result = client.call("GET", client.endpoint(endpoint))
    url = f"{client.url}/v1/{result['name']}:predict"
    if client.as_json:
        show_json({"url": url, "deployedModel": deployed, "model": version, "endpoint": result})
        return
    how = "compiled." if version["compiled"] else f"run by its library. {version['noPlanReason']}"
    say(f"Version {version['versionId']}: {version['signature']['interface']}, {how}")
    show_deployed_models(result)
    say(f"It answers at {url}")
    if 0 in result["trafficSplit"].values():
        say(f"To stop what has no traffic: roost undeploy {endpoint} --idle")


def deploy_source(
    client: Client,
    source: str,
    endpoint_id: str,
    model_id: str,
    *,
    traffic: int,
    replicas: Json,
    public: bool,
) -> tuple[Json, Json]:
    """The new version, and the deployed model."""
    name = client.endpoint(endpoint_id)
    _split_for(client.find(name), traffic)  # To refuse before the long part.
    uri = source if "://" in source else _upload(client, Path(source).expanduser())
    with progress("Importing"):
        version = _import(client, uri, model_id)
    with progress("Starting replicas"):
        endpoint = client.find(name) or client.finish(
            client.call(
                "POST",
                f"{client.parent}/endpoints",
                {"displayName": endpoint_id},
                endpointId=endpoint_id,
            )
        )
        request = {
            "deployedModel": {"model": version, "dedicatedResources": replicas},
            "trafficSplit": _split_for(endpoint, traffic),
        }
        deployed = client.finish(client.call("POST", f"{name}:deployModel", request))
        if public:
            client.call("PATCH", name, {"public": True}, updateMask="public")
    aliases = {"versionAliases": ["default"] if traffic == 100 else []}
    return client.call("POST", f"{version}:mergeVersionAliases", aliases), deployed["deployedModel"]


def _split_for(endpoint: Json | None, percent: int) -> Split:
    current = endpoint["trafficSplit"] if endpoint else {}
    if current:
        return share_out(current, 100 - percent) | {NEW_MODEL: percent}
    if 0 < percent < 100:
        raise click.ClickException(f"No other model is there to take the other {100 - percent}%.")
    return {NEW_MODEL: 100} if percent else {}


def _upload(client: Client, path: Path) -> str:
    if not path.exists():
        raise click.ClickException(f"{path} does not exist.")
    folder = path if path.is_dir() else path.parent
    found = (file for file in path.rglob("*") if is_model_file(file, folder))
    files = [file for file in found if file.is_file()] if path.is_dir() else [path]
    if not files:
        raise click.ClickException(f"{path} holds no files.")
    total, sent = max(1, sum(file.stat().st_size for file in files)), 0

    def chunks(file: Path) -> Iterator[bytes]:
        nonlocal sent
        with file.open("rb") as content:
            while chunk := content.read(_CHUNK_BYTES):
                sent += len(chunk)
                yield chunk

    prefix = secrets.token_hex(8)
    with progress(f"Uploading {path.resolve().name}", lambda: f"{sent * 100 // total}%"):
        for file in files:
            name = f"{prefix}/{file.relative_to(folder)}"
            route = f"/upload/storage/v1/b/{UPLOADS_BUCKET}/o"
            client.send("POST", route, chunks(file), uploadType="media", name=name)
    return f"gs://{UPLOADS_BUCKET}/{prefix}" + ("" if path.is_dir() else f"/{path.name}")


def _import(client: Client, uri: str, model_id: str) -> str:
    name = client.model(model_id)
    request: Json = {"model": {"displayName": model_id, "artifactUri": uri}}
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
            one = {"minReplicaCount": 1}
            deploy_source(client, file, "demo", "demo", traffic=100, replicas=one, public=False)
    key = f"$(cat {shlex.quote(str(home.token))})" if home.token.exists() else "$ROOST_TOKEN"
    say(
        f"\nThe endpoint `{last_part(name)}` names an iris from four measurements. Try it:\n\n"
        f'  curl -H "Authorization: Bearer {key}" \\\n'
        """    -d '{"instances": [[5.1, 3.5, 1.4, 0.2]]}' \\\n"""
        f"    {client.url}/v1/{name}:predict\n"
    )


COMMANDS = [deploy, demo]
