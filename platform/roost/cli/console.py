"""`roost console`, and `roost users` for those who sign in to it with a password."""

import webbrowser

import click

from endpoints.policies.access import Role
from roost.cli.keys import SCOPE_COLUMNS, with_scope
from roost.cli.output import say, show_json
from roost.cli.resources import show_list
from roost.client import Client, Json, with_client


def sign_in_link(client: Client) -> str:
    return f"{client.url}{client.call('POST', 'signInLinks', {})['path']}"


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@with_client
def console(client: Client, no_browser: bool) -> None:
    """Open the console, by a link that signs in once, within ten minutes, as your key."""
    link = sign_in_link(client)
    show_json({"url": link}) if client.as_json else say(link)
    if not (no_browser or client.as_json):
        webbrowser.open(link)


@click.group()
def users() -> None:
    """Create, list and delete the console's users."""


@users.command()
@click.argument("name")
@with_scope(Role.VIEWER)
@click.password_option(help="It is asked for if it is left out.")
@with_client
def create(client: Client, name: str, password: str, scope: Json) -> None:
    """Let someone sign in with a password. With --project, it is for that project only."""
    user = client.call("POST", "users", {"name": name, "password": password, **scope})
    show_json(user) if client.as_json else say(f"{name} can sign in at {client.url}/console/")


@users.command("password")
@click.argument("name")
@click.password_option(help="It is asked for if it is left out.")
@with_client
def set_password(client: Client, name: str, password: str) -> None:
    """Set a user's password, and end their sessions."""
    user = client.call("PATCH", f"users/{name}", {"password": password})
    show_json(user) if client.as_json else say("Updated.")


@users.command("list")
@with_client
def list_users(client: Client) -> None:
    """List users."""
    show_list(client, client.pages("users", "users"), SCOPE_COLUMNS, "There are none.")


@users.command()
@click.argument("name")
@with_client
def delete(client: Client, name: str) -> None:
    """Delete a user, and end their sessions."""
    client.call("DELETE", f"users/{name}")
    say("{}" if client.as_json else "Deleted.")


COMMANDS = [console, users]
