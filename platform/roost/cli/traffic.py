"""The commands for what is already deployed: traffic, undo, scale, undeploy and logs."""

import json
import re
import time

import click

from endpoints.policies.traffic import share_out
from roost.cli.importing import make_default
from roost.cli.output import last_part, progress, say, show_json, show_table
from roost.cli.scaling import with_scaling
from roost.client import Client, Json, with_client

FOLLOW_S = 0.5


def show_deployed_models(endpoint: Json) -> None:
    columns = {
        "DEPLOYED MODEL": lambda d: d["id"],
        "VERSION": _version_of,
        "TRAFFIC": lambda d: f"{endpoint['trafficSplit'].get(d['id'], 0)}%",
        "READY": _readiness,
    }
    if any(deployed["status"]["message"] for deployed in endpoint["deployedModels"]):
        columns["PROBLEM"] = lambda d: d["status"]["message"]
    show_table(endpoint["deployedModels"], columns, "Nothing is deployed on this endpoint.")


def _readiness(deployed: Json) -> str:
    if {replica["state"] for replica in deployed["replicas"]} == {"asleep"}:
        return "asleep"
    return f"{deployed['status']['availableReplicaCount']}/{len(deployed['replicas'])}"


def follow_traffic(client: Client, endpoint: Json) -> None:
    """As after a deploy, the version that has all the traffic is its model's default."""
    for deployed in endpoint["deployedModels"]:
        if endpoint["trafficSplit"].get(deployed["id"]) == 100:
            make_default(client, f"{deployed['model']}@{deployed['modelVersionId']}")


def _show(client: Client, name: str) -> None:
    (show_json if client.as_json else show_deployed_models)(client.call("GET", name))


def _version_of(deployed: Json) -> str:
    return f"{last_part(deployed['model'])}@{deployed['modelVersionId']}"


def _resolve(endpoint: Json, wanted: str | None) -> str:
    """A deployed model's id, from itself, `MODEL@VERSION`, `@VERSION`, or None if it is alone."""
    matches: list[str] = [
        deployed["id"]
        for deployed in endpoint["deployedModels"]
        if wanted in (None, deployed["id"], _version_of(deployed), f"@{deployed['modelVersionId']}")
    ]
    if len(matches) != 1:
        there = ", ".join(f"{d['id']} ({_version_of(d)})" for d in endpoint["deployedModels"])
        raise click.ClickException(f"Name one deployed model. The endpoint has: {there or 'none'}.")
    return matches[0]


@click.command()
@click.argument("endpoint")
@click.argument("shares", nargs=-1, metavar="[DEPLOYED_MODEL=PERCENT]...")
@with_client
def traffic(client: Client, endpoint: str, shares: tuple[str, ...]) -> None:
    """Show or set the traffic split. Name a deployed model by its id, or as @VERSION."""
    name = client.endpoint(endpoint)
    if shares:
        current = client.call("GET", name)
        split = {deployed["id"]: 0 for deployed in current["deployedModels"]}
        for share in ",".join(shares).split(","):
            if not (found := re.fullmatch(r"(.+)=([0-9]+)%?", share)):
                raise click.UsageError(f"{share!r} should look like @2=10.")
            split[_resolve(current, found[1])] = int(found[2])
        update = {"trafficSplit": split, "etag": current["etag"]}
        follow_traffic(client, client.call("PATCH", name, update, updateMask="trafficSplit"))
    _show(client, name)


@click.command()
@click.argument("endpoint")
@with_client
def undo(client: Client, endpoint: str) -> None:
    """Roll back the rollout that is running, or else the last change of traffic."""
    follow_traffic(client, client.call("POST", f"{client.endpoint(endpoint)}:undo", {}))
    _show(client, client.endpoint(endpoint))


@click.command()
@click.argument("endpoint")
@click.argument("deployed_model", required=False)
@with_scaling
@with_client
def scale(client: Client, endpoint: str, deployed_model: str | None, scaling: Json) -> None:
    """Change how many replicas a deployed model has, and what decides that."""
    if not scaling:
        raise click.UsageError("Give --replicas or --target.")
    name = client.endpoint(endpoint)
    current = client.call("GET", name)
    sole = next((key for key, share in current["trafficSplit"].items() if share == 100), None)
    deployed_id = _resolve(current, deployed_model or sole)
    request = {
        "deployedModel": {"id": deployed_id, "dedicatedResources": scaling},
        "updateMask": ",".join(f"dedicatedResources.{field}" for field in scaling),
    }
    with progress("Scaling"):
        client.finish(client.call("POST", f"{name}:mutateDeployedModel", request))
    _show(client, name)


@click.command()
@click.argument("endpoint")
@click.argument("deployed_model", required=False)
@click.option("--idle", is_flag=True, help="Every deployed model that has no traffic.")
@click.option("--all", "everything", is_flag=True, help="Every deployed model.")
@with_client
def undeploy(
    client: Client, endpoint: str, deployed_model: str | None, idle: bool, everything: bool
) -> None:
    """Drain and stop a deployed model. Its traffic goes to the others that have some."""
    if idle + everything + (deployed_model is not None) > 1:
        raise click.UsageError("Give only one of DEPLOYED_MODEL, --idle and --all.")
    name = client.endpoint(endpoint)
    current = client.call("GET", name)
    share = {d["id"]: current["trafficSplit"].get(d["id"], 0) for d in current["deployedModels"]}
    if idle or everything:
        leaving = [
            key for key in sorted(share, key=share.__getitem__) if everything or not share[key]
        ]
    else:
        leaving = [_resolve(current, deployed_model)]
    for deployed_id in leaving:
        request: Json = {"deployedModelId": deployed_id}
        if share.pop(deployed_id) and share:
            if len(share) > 1 and not any(share.values()):
                raise click.ClickException(
                    f"Choose who takes its traffic: roost traffic {endpoint} @VERSION=100"
                )
            request["trafficSplit"] = share = (
                share_out(share, 100) if len(share) > 1 else dict.fromkeys(share, 100)
            )
        with progress(f"Draining {deployed_id}"):
            client.finish(client.call("POST", f"{name}:undeployModel", request))
        if "trafficSplit" in request and not everything:
            follow_traffic(client, client.call("GET", name))
    _show(client, name)


@click.command()
@click.argument("endpoint")
@click.option("--deployed-model-id", help="Only this one's lines.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing lines as they come.")
@with_client
def logs(client: Client, endpoint: str, deployed_model_id: str | None, follow: bool) -> None:
    """Print what an endpoint's replicas wrote, and when they started and ended."""
    query: Json = {"deployedModelId": deployed_model_id} if deployed_model_id else {}
    while True:
        for line in client.call("GET", f"{client.endpoint(endpoint)}/logs", **query)["lines"]:
            origin = f"{line['deployedModelId']}/{line['replicaId']}"
            say(
                json.dumps(line)
                if client.as_json
                else f"{line['time'][:19]}Z {origin} {line['text']}"
            )
            query["after"] = line["id"]
        if not follow:
            return
        time.sleep(FOLLOW_S)


COMMANDS = [traffic, undo, scale, undeploy, logs]
