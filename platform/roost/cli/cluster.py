"""The commands for the installation as a whole: workers, the audit record, and backups."""

import json
import time
from itertools import islice
from pathlib import Path

import click

from roost.cli.output import progress, say, show_json
from roost.cli.resources import show_list
from roost.cli.serve import refusals, set_up_process, with_home
from roost.client import Client, with_client

POLL_S = 0.25


@click.group()
def workers() -> None:
    """List, drain and resume workers."""


@workers.command("list")
@with_client
def list_workers(client: Client) -> None:
    """List workers, with what their replicas take."""
    columns = {
        "WORKER": lambda w: w["name"],
        "STATE": lambda w: w["state"],
        "CORES": lambda w: w["cores"],
        "MEMORY": lambda w: f"{w['usedMemoryMb']:,} of {w['memoryMb']:,} MB",
        "REPLICAS": lambda w: w["replicas"],
        "AWAKE": lambda w: w["awakeReplicas"],
    }
    show_list(client, client.pages("workers", "workers"), columns, "There are none.")


@workers.command()
@click.argument("name")
@with_client
def drain(client: Client, name: str) -> None:
    """Move a worker's replicas to others, and give it no more work until it is resumed."""
    found = client.call("POST", f"workers/{name}:drain", {})
    with progress("Moving its replicas", lambda: f"({found['replicas']} left)"):
        while found["replicas"] and not found["message"]:
            time.sleep(POLL_S)
            found = client.patiently("GET", f"workers/{name}")
    if found["replicas"]:
        raise click.ClickException(
            f"{found['message']}\nIts replicas go on serving, and will move when they can. "
            f"It takes no new work until: roost workers resume {name}"
        )
    show_json(found) if client.as_json else say("It is drained.")


@workers.command()
@click.argument("name")
@with_client
def resume(client: Client, name: str) -> None:
    """Let a drained worker take work again."""
    found = client.call("POST", f"workers/{name}:resume", {})
    show_json(found) if client.as_json else say(f"It is {found['state']}.")


@click.command()
@click.option("--filter", "query", default="", help='Such as action="DeployModel".')
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@with_client
def audit(client: Client, query: str, limit: int) -> None:
    """Print who changed what, the newest first."""
    columns = {
        "TIME": lambda r: f"{r['time'][:19]}Z",
        "ACTOR": lambda r: r["actor"],
        "ACTION": lambda r: r["action"],
        "SUBJECT": lambda r: r["subject"].removeprefix(f"{client.parent}/"),
        "DETAIL": lambda r: json.dumps(r["detail"])[1:-1][:80],
    }
    found = client.pages("audit", "records", filter=query)
    show_list(client, islice(found, limit), columns, "There are no such records.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_home
def backup(file: Path) -> None:
    """Write the database, the artifacts and the staged files to one file. Roost may be running."""
    set_up_process()
    from roost import backups

    with refusals(), progress("Backing up"):
        backups.write(file)
    say(f"Wrote {file}, {file.stat().st_size / 2**20:,.1f} MB. It holds secrets: keep it private.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@with_home
def restore(file: Path) -> None:
    """Fill a new installation from a backup. Its database and store may be of other kinds."""
    set_up_process()
    from roost import backups

    with refusals(), progress("Restoring"):
        backups.restore(file)
    say("Restored. Start Roost, and it serves what was deployed.")


COMMANDS = [workers, audit, backup, restore]
