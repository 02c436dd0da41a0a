"""`roost deploy`: from a file to an endpoint that answers."""

import shlex
import subprocess
import sys
import tempfile
from typing import Any

import click

from endpoints.names import DEFAULT_LOCATION, DEFAULT_PROJECT, Parent
from endpoints.policies.traffic import NEW_MODEL, Split, share_out
from roost.cli.console import sign_in_link
from roost.cli.importing import (
    Source,
    again_if_taken,
    make_default,
    show_version,
    version_of,
    with_source,
)
from roost.cli.output import last_part, progress, say, show_json
from roost.cli.scaling import with_scaling
from roost.cli.traffic import show_deployed_models
from roost.client import Client, Json, with_client
from roost.home import Home


@click.command()
@with_source
@click.option(
    "--traffic",
    type=click.IntRange(0, 100),
    default=100,
    show_default=True,
    help="Its percent. The others keep their proportions.",
)
@with_scaling
@click.option("--public", is_flag=True, help="Let anyone predict, with no key.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="The limit for each replica.")
@with_client
def deploy(client: Client, source: Source, endpoint: str, **options: Any) -> None:
    """Import a model file or folder as a new version, and deploy it. A new endpoint is created."""
    version, deployed = deploy_source(client, source, endpoint, **options)
    result = client.call("GET", client.endpoint(endpoint))
    url = f"{client.url}/v1/{result['name']}:predict"
    if client.as_json:
        show_json({"url": url, "deployedModel": deployed, "model": version, "endpoint": result})
        return
    show_version(version)
    show_deployed_models(result)
    split = result["trafficSplit"]
    if not split.get(deployed["id"]):
        say(f"It has no traffic. To give it all: roost traffic {endpoint} {deployed['id']}=100")
        return
    say(f"It answers at {url}")
    if 0 in split.values():
        say(f"To stop what has no traffic: roost undeploy {endpoint} --idle")


def deploy_source(
    client: Client,
    source: Source,
    endpoint_id: str,
    *,
    traffic: int = 100,
    scaling: Json | None = None,
    public: bool = False,
    memory: int | None = None,
) -> tuple[Json, Json]:
    """The version, and the deployed model."""
    name = client.endpoint(endpoint_id)
    _split_for(client.find(name), traffic)  # To refuse before the long part.

    def find_endpoint() -> Json:
        new = f"{client.parent}/endpoints", {"displayName": endpoint_id}
        return client.find(name) or client.finish(client.call("POST", *new, endpointId=endpoint_id))

    version = version_of(client, source)
    resources = {"minReplicaCount": 1} | (scaling or {})
    with progress("Starting replicas"):
        request = {
            "deployedModel": {
                "model": version,
                "dedicatedResources": resources,
                "memoryLimitMb": memory,
            },
            "trafficSplit": _split_for(again_if_taken(find_endpoint), traffic),
        }
        deployed = client.finish(client.call("POST", f"{name}:deployModel", request))
        if public:
            client.call("PATCH", name, {"public": True}, updateMask="public")
    shown = make_default(client, version) if traffic == 100 else client.call("GET", version)
    return shown, deployed["deployedModel"]


def _split_for(endpoint: Json | None, percent: int) -> Split:
    current = endpoint["trafficSplit"] if endpoint else {}
    if current:
        return share_out(current, 100 - percent) | {NEW_MODEL: percent}
    if 0 < percent < 100:
        raise click.ClickException(f"No other model is there to take the other {100 - percent}%.")
    return {NEW_MODEL: 100} if percent else {}


@click.command(hidden=True)
def demo() -> None:
    """What `roost up --demo` runs once Roost is ready."""
    client, home = Client(Parent(DEFAULT_PROJECT, DEFAULT_LOCATION)), Home.from_environment()
    name = client.endpoint("demo")
    if not (client.find(name) or {}).get("deployedModels"):
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/iris.joblib"
            subprocess.run([sys.executable, "-P", "-m", "roost.demo", file], check=True)
            deploy_source(client, Source(file, "demo"), "demo")
    key = f"$(cat {shlex.quote(str(home.token))})" if home.token.exists() else "$ROOST_TOKEN"
    say(
        f"\nThe endpoint `{last_part(name)}` names an iris from four measurements. Try it:\n\n"
        f'  curl -H "Authorization: Bearer {key}" \\\n'
        """    -d '{"instances": [[5.1, 3.5, 1.4, 0.2]]}' \\\n"""
        f"    {client.url}/v1/{name}:predict\n"
    )
    if sys.stdout.isatty():  # It is as good as the key for ten minutes, so no log should have it.
        say(f"Or open the console, by this one-time link:\n\n  {sign_in_link(client)}\n")


COMMANDS = [deploy, demo]
