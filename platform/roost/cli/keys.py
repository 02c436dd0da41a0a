"""`roost keys`, and `roost env`, which prints one."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

import click

from endpoints.policies.access import ROLES, Role
from roost.cli.output import say, show_json
from roost.cli.resources import show_list
from roost.client import Client, Json, with_client

SCOPE_COLUMNS: dict[str, Callable[[Json], str]] = {
    "NAME": lambda holder: holder["name"],
    "ROLE": lambda holder: holder["role"],
    "PROJECT": lambda holder: holder["project"] or "(all)",
    "ENDPOINTS": lambda holder: ",".join(holder["endpoints"]) or "(all)",
}

Command = Callable[..., None]


def with_scope(default: Role) -> Callable[[Command], Command]:
    """Give a client command `scope`: a role, with the project and the endpoints that it covers."""

    def decorate(command: Command) -> Command:
        @click.option(
            "--role",
            type=click.Choice([role.value for role in ROLES]),
            default=default.value,
            show_default=True,
            help="A caller predicts, a viewer reads, and an admin does everything.",
        )
        @click.option("--endpoint", "endpoints", multiple=True, help="Only this one. Repeatable.")
        @functools.wraps(command)
        def wrapper(role: str, endpoints: tuple[str, ...], **options: Any) -> None:
            source = click.get_current_context().get_parameter_source("project")
            scoped = endpoints or source is click.core.ParameterSource.COMMANDLINE
            scope = {"project": options["project"], "endpoints": endpoints} if scoped else {}
            command(scope={"role": role, **scope}, **options)

        return wrapper

    return decorate


@click.group()
def keys() -> None:
    """Create, list, update and delete keys."""


@keys.command()
@click.argument("name")
@with_scope(Role.CALLER)
@click.option("--rate-limit", type=click.IntRange(0), default=0, help="Predictions a second.")
@with_client
def create(client: Client, name: str, scope: Json, rate_limit: int) -> None:
    """Print a new key, which cannot be shown again. With --project, it is for that project only."""
    key = client.call("POST", "keys", {"name": name, "rateLimit": rate_limit, **scope})
    if client.as_json:
        show_json(key)
    else:
        say(key["secret"])


@keys.command("list")
@with_client
def list_keys(client: Client) -> None:
    """List keys."""
    columns = SCOPE_COLUMNS | {
        "RATE LIMIT": lambda key: f"{key['rateLimit']:,}/s" if key["rateLimit"] else "(none)",
    }
    show_list(client, client.pages("keys", "keys"), columns, "There are none.")


@keys.command()
@click.argument("name")
@click.option("--rate-limit", type=click.IntRange(0), required=True, help="0 is any number.")
@with_client
def update(client: Client, name: str, rate_limit: int) -> None:
    """Change how many predictions a second a key may ask for."""
    key = client.call("PATCH", f"keys/{name}", {"rateLimit": rate_limit})
    show_json(key) if client.as_json else say("Updated.")


@keys.command()
@click.argument("name")
@with_client
def delete(client: Client, name: str) -> None:
    """Delete a key. It stops working before this returns."""
    client.call("DELETE", f"keys/{name}")
    say("{}" if client.as_json else "Deleted.")


@click.command()
@with_client
def env(client: Client) -> None:
    """Print the variables that point other programs at Roost, your key among them."""
    from roost.sdk import Access

    access = Access.of(client)
    own = {"ROOST_URL": client.url, "ROOST_TOKEN": access.token, "ROOST_CA_FILE": client.ca_file}
    own |= {
        "AIPLATFORM_ENDPOINT": access.https_address,
        "AIPLATFORM_GRPC_ENDPOINT": access.grpc_address,
    }
    variables = {name: value for name, value in (own | access.variables()).items() if value}
    if client.as_json:
        show_json(variables)
    else:
        say("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


COMMANDS = [keys, env]
