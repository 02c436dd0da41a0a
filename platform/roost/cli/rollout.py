"""`roost rollout`, and `roost rollouts` for those that are running or have ended."""

import sys
import time
from typing import Any

import click

from roost.cli.importing import Source, version_of, with_source
from roost.cli.output import last_part, progress, say, show_json, show_table
from roost.cli.resources import show_list
from roost.cli.scaling import Duration, with_scaling
from roost.cli.traffic import follow_traffic
from roost.client import Client, Json, with_client

POLL_S = 0.25


def _steps(context: click.Context, parameter: click.Parameter, value: str | None) -> object:
    try:
        return value and [int(step.strip(" %")) for step in value.split(",")]
    except ValueError:
        raise click.BadParameter("give percents, as in 0,10,50.") from None


@click.command()
@with_source
@with_scaling
@click.option("--steps", callback=_steps, help="Its percents. 0 is shadowing. [default: 0,10,50]")
@click.option("--step-time", "step_seconds", type=Duration(), help="At least. [default: 10s]")
@click.option("--step-timeout", "step_timeout_seconds", type=Duration(), help="[default: 10m]")
@click.option("--min-samples", type=int, help="Requests in each step. [default: 30]")
@click.option("--max-difference", type=float, help="Of the answers, 0 to 1. [default: 0.2]")
@click.option("--max-error-rate", type=float, help="Above the current model's. [default: 0.01]")
@click.option("--max-latency-ratio", type=float, help="[default: 2]")
@click.option("--mirror-rate", type=int, help="Requests a second, at most. [default: 100]")
@click.option("--shadow", is_flag=True, help="Only shadow, until you promote or roll back.")
@with_client
def rollout(client: Client, source: Source, endpoint: str, scaling: Json, **rules: Any) -> None:
    """Give a new version the traffic in steps, if it answers like the current one.

    It exits with 0 if the version is promoted, and 1 if it is rolled back. Ctrl-C rolls back.
    """
    name = client.endpoint(endpoint)
    if not client.call("GET", name)["trafficSplit"]:  # To refuse before the long part.
        raise click.ClickException(f"Nothing takes traffic on {endpoint}: use roost deploy.")
    if scaling and "minReplicaCount" not in scaling:
        raise click.UsageError("Here --target goes with --replicas.")
    version = version_of(client, source)
    deployed = {"model": version, "dedicatedResources": scaling or None}
    found = client.call("POST", f"{name}/rollouts", {"deployedModel": deployed, "rules": rules})
    try:
        found = _watch(client, found, until_running=rules["shadow"])
    except KeyboardInterrupt:
        found = client.call("POST", f"{found['name']}:rollBack", {})
    if found["state"] == "PROMOTED":
        client.finish(client.call("GET", found["operation"]))
        follow_traffic(client, client.call("GET", name))
    _show(client, found)
    if found["state"] == "RUNNING" and not client.as_json:
        say(f"See how it does with: roost rollouts describe {endpoint}")
    sys.exit(found["state"] == "ROLLED_BACK")


def _watch(client: Client, found: Json, until_running: bool) -> Json:
    def stage() -> str:
        if found["state"] == "DEPLOYING":
            return "Starting the candidate"
        if found["state"] != "RUNNING" or until_running:
            return ""
        percent = found["steps"][-1]["percent"]
        return f"Giving it {percent}% of the traffic" if percent else "Shadowing"

    def detail() -> str:
        return f"({found['reason'][:60].rstrip('.')})" if found["state"] == "RUNNING" else ""

    while label := stage():
        with progress(label, detail):
            while stage() == label:
                time.sleep(POLL_S)
                found = client.patiently("GET", found["name"])
    return found


def _show(client: Client, found: Json) -> None:
    if client.as_json:
        show_json(found)
        return

    def both(field: str, form: str) -> Any:
        def cell(step: Json) -> str:
            values = (step[side][field] for side in ("current", "candidate"))
            return " -> ".join("-" if value is None else format(value, form) for value in values)

        return cell

    columns = {
        "TRAFFIC": lambda step: f"{step['percent']}%",
        "TIME": lambda step: f"{step['seconds']:.0f} s",
        "COMPARED": lambda step: step["compared"],
        "DIFFERENCE": lambda s: "-" if s["difference"] is None else f"{s['difference']:.3f}",
        "ERRORS": both("errorRate", ".1%"),
        "MEAN MS": both("meanMs", ".2f"),
        "VERDICT": lambda step: step["verdict"],
    }
    show_table(found["steps"], columns, "No step has begun.")
    say(f"{last_part(found['candidate']['model'])}: {_state(found)}. {found['reason']}")


def _state(found: Json) -> str:
    return str(found["state"]).lower().replace("_", " ")


@click.group()
def rollouts() -> None:
    """List, describe, promote and roll back an endpoint's rollouts."""


def _latest(client: Client, endpoint: str) -> Json:
    found = client.call("GET", f"{client.endpoint(endpoint)}/rollouts", pageSize=1)["rollouts"]
    if not found:
        raise click.ClickException(f"{endpoint} has had no rollout.")
    return dict(found[0])


@rollouts.command("list")
@click.argument("endpoint")
@with_client
def list_rollouts(client: Client, endpoint: str) -> None:
    """List them, the newest first."""
    columns = {
        "ROLLOUT": lambda r: last_part(r["name"]),
        "STARTED": lambda r: f"{r['createTime'][:19]}Z",
        "FROM": lambda r: last_part(r["current"]["model"]),
        "TO": lambda r: last_part(r["candidate"]["model"]),
        "STATE": _state,
        "REASON": lambda r: r["reason"][:100],
    }
    found = client.pages(f"{client.endpoint(endpoint)}/rollouts", "rollouts")
    show_list(client, found, columns, "There are none.")


@rollouts.command()
@click.argument("endpoint")
@click.argument("rollout_id", metavar="[ROLLOUT]", required=False)
@with_client
def describe(client: Client, endpoint: str, rollout_id: str | None) -> None:
    """Print the evidence of one, or of the latest."""
    name = f"{client.endpoint(endpoint)}/rollouts/{rollout_id}"
    _show(client, client.call("GET", name) if rollout_id else _latest(client, endpoint))


@rollouts.command()
@click.argument("endpoint")
@with_client
def promote(client: Client, endpoint: str) -> None:
    """Give the candidate all the traffic now."""
    _show(client, client.call("POST", f"{_latest(client, endpoint)['name']}:promote", {}))
    follow_traffic(client, client.call("GET", client.endpoint(endpoint)))


@rollouts.command("roll-back")
@click.argument("endpoint")
@with_client
def roll_back(client: Client, endpoint: str) -> None:
    """Give the traffic back, and undeploy the candidate."""
    _show(client, client.call("POST", f"{_latest(client, endpoint)['name']}:rollBack", {}))


COMMANDS = [rollout, rollouts]
