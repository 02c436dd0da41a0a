"""Listing, describing and deleting endpoints, models and operations."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import click

from roost.cli.output import last_part, say, show_json, show_json_list, show_table
from roost.cli.scaling import Duration
from roost.client import Client, Json, with_client

_filter_option = click.option("--filter", "query", default="", help='Such as labels.team="risk".')
_DEPLOY_FIRST = "There are none. Try: roost deploy FILE --endpoint NAME"


def show_list(
    client: Client,
    items: Iterable[Json],
    columns: Mapping[str, Callable[[Any], Any]],
    if_empty: str,
) -> None:
    if client.as_json:
        show_json_list(items)
    else:
        show_table(list(items), columns, if_empty)


def _delete(client: Client, name: str) -> None:
    client.finish(client.call("DELETE", name))
    say("{}" if client.as_json else "Deleted.")


@click.group()
def endpoints() -> None:
    """List, describe, update and delete endpoints."""


def _serving(endpoint: Json) -> str:
    split = endpoint["trafficSplit"]
    return ", ".join(
        f"{last_part(d['model'])}@{d['modelVersionId']} {split.get(d['id'], 0)}%"
        for d in endpoint["deployedModels"]
    )


@endpoints.command("list")
@_filter_option
@with_client
def list_endpoints(client: Client, query: str) -> None:
    """List endpoints."""
    columns = {
        "ENDPOINT": lambda e: last_part(e["name"]),
        "ACCESS": lambda e: "public" if e["public"] else "key",
        "READY": lambda e: sum(d["status"]["availableReplicaCount"] for d in e["deployedModels"]),
        "SERVING": _serving,
    }
    found = client.pages(f"{client.parent}/endpoints", "endpoints", filter=query)
    show_list(client, found, columns, _DEPLOY_FIRST)


@endpoints.command("describe")
@click.argument("endpoint")
@with_client
def describe_endpoint(client: Client, endpoint: str) -> None:
    """Print an endpoint, with its deployed models and their replicas."""
    show_json(client.call("GET", client.endpoint(endpoint)))


@endpoints.command("update")
@click.argument("endpoint")
@click.option("--public/--private", default=None, help="Whether predictions need no key.")
@click.option("--timeout", type=Duration(), help="For a prediction.")
@click.option("--rate-limit", type=click.IntRange(0), help="Requests a second. 0 is any number.")
@click.option("--sticky-header", metavar="NAME", help="Equal values get the same deployed model.")
@click.option("--follow", metavar="MODEL@ALIAS", help="Roll out each version that this names.")
@click.option("--log-requests", type=click.FloatRange(0, 1), help="The share to log. 0 is none.")
@click.option("--log-days", type=click.IntRange(1), help="How long logged requests are kept.")
@with_client
def update_endpoint(
    client: Client,
    endpoint: str,
    timeout: int | None,
    follow: str | None,
    log_requests: float | None,
    log_days: int | None,
    **values: Any,
) -> None:
    """Change an endpoint's settings. An empty text clears one."""
    values |= {"follows": follow and client.model(follow), "request_log_days": log_days}
    if timeout is not None:
        values["client_connection_config"] = {"inference_timeout": f"{timeout}s"}
    if log_requests is not None:
        logging = {"enabled": bool(log_requests), "sampling_rate": log_requests}
        values["predict_request_response_logging_config"] = logging
    if not (given := {name: value for name, value in values.items() if value is not None}):
        raise click.UsageError("Give an option to change.")
    found = client.call("PATCH", client.endpoint(endpoint), given, updateMask=",".join(given))
    show_json(found) if client.as_json else say("Updated.")


@endpoints.command("delete")
@click.argument("endpoint")
@with_client
def delete_endpoint(client: Client, endpoint: str) -> None:
    """Delete an endpoint on which nothing is deployed."""
    _delete(client, client.endpoint(endpoint))


@click.group()
def models() -> None:
    """List, describe and delete models and their versions."""


@models.command("list")
@click.argument("model", required=False)
@_filter_option
@with_client
def list_models(client: Client, model: str | None, query: str) -> None:
    """List models by their default versions, or all the versions of one MODEL."""
    columns = {
        "MODEL": lambda m: last_part(m["name"]).partition("@")[0],
        "VERSION": lambda m: m["versionId"],
        "ALIASES": lambda m: ",".join(m["versionAliases"]),
        "INTERFACE": lambda m: m["signature"]["interface"],
        "COMPILED": lambda m: "yes" if m["compiled"] else "no",
        "CREATED": lambda m: f"{m['versionCreateTime'][:19]}Z",
    }
    name = f"{client.model(model)}:listVersions" if model else f"{client.parent}/models"
    show_list(client, client.pages(name, "models", filter=query), columns, _DEPLOY_FIRST)


@models.command("describe")
@click.argument("model", metavar="MODEL[@VERSION]")
@with_client
def describe_model(client: Client, model: str) -> None:
    """Print a version, with its signature."""
    show_json(client.call("GET", client.model(model)))


@models.command("alias", context_settings={"ignore_unknown_options": True})
@click.argument("model", metavar="MODEL@VERSION")
@click.argument("aliases", nargs=-1, required=True)
@with_client
def alias_version(client: Client, model: str, aliases: tuple[str, ...]) -> None:
    """Move aliases, such as `default`, to a version. One that starts with - is removed."""
    found = client.call(
        "POST", f"{client.model(model)}:mergeVersionAliases", {"versionAliases": aliases}
    )
    show_json(found) if client.as_json else say(", ".join(found["versionAliases"]))


@models.command("delete")
@click.argument("model", metavar="MODEL[@VERSION]")
@with_client
def delete_model(client: Client, model: str) -> None:
    """Delete a model, or one version of it."""
    _delete(client, client.model(model) + (":deleteVersion" if "@" in model else ""))


@click.group()
def operations() -> None:
    """List, describe and cancel imports, deploys and other long work."""


def _state(operation: Json) -> str:
    if "error" in operation:
        return f"failed: {operation['error']['message'].splitlines()[0]}"
    return "done" if operation["done"] else "running"


@operations.command("list")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@with_client
def list_operations(client: Client, limit: int) -> None:
    """List operations, the newest first."""
    columns = {
        "OPERATION": lambda o: last_part(o["name"]),
        "KIND": lambda o: o["metadata"]["@type"].split(".")[-1].removesuffix("OperationMetadata"),
        "SUBJECT": lambda o: "/".join(o["name"].split("/")[4:6]),
        "STATE": _state,
    }
    found = client.pages(f"{client.parent}/operations", "operations")
    show_list(client, islice(found, limit), columns, "There are none.")


@operations.command("describe")
@click.argument("operation")
@with_client
def describe_operation(client: Client, operation: str) -> None:
    """Print an operation. One that failed has its cause and the model's traceback."""
    found = client.call("GET", client.name("operations", operation))
    if "error" in found and not client.as_json:
        say(found["error"]["message"])
    else:
        show_json(found)


@operations.command("cancel")
@click.argument("operation")
@with_client
def cancel_operation(client: Client, operation: str) -> None:
    """Stop an import, or a deploy or scaling that is waiting for its replicas."""
    name = client.name("operations", operation)
    client.call("POST", f"{name}:cancel", {})
    found = client.call("GET", name)
    show_json(found) if client.as_json else say(_state(found))


COMMANDS = [endpoints, list_endpoints, models, operations]
