"""`roost requests` and `roost replay`: the request log, and a candidate's answers to it."""

import base64
import json
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import click

from endpoints.policies.differences import Differences, predictions_in
from roost.cli.importing import Source, version_of, with_source
from roost.cli.output import progress, say, show_json, show_table
from roost.cli.resources import show_list
from roost.client import Client, Json, Refused, with_client

CALLERS = 4


def _entries(client: Client, endpoint: str) -> Iterator[Json]:
    return client.pages(f"{client.endpoint(endpoint)}/requests", "requests")


def _no_log(endpoint: str) -> str:
    return f"Its log is empty. To fill it: roost endpoints update {endpoint} --log-requests 1"


def _text(value: Any, width: int = 50) -> str:
    text = " ".join((value if isinstance(value, str) else json.dumps(value)).split())
    return text if len(text) <= width else f"{text[: width - 3]}..."


@click.command()
@click.argument("endpoint")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@click.option("--clear", is_flag=True, help="Delete every entry.")
@with_client
def requests(client: Client, endpoint: str, limit: int, clear: bool) -> None:
    """Print an endpoint's request log, the newest first."""
    if clear:
        client.call("DELETE", f"{client.endpoint(endpoint)}/requests")
        say("{}" if client.as_json else "Deleted.")
        return
    columns = {
        "TIME": lambda e: f"{e['time'][:19]}Z",
        "STATUS": lambda e: e["status"],
        "MS": lambda e: f"{e['seconds'] * 1000:.2f}",
        "REQUEST": lambda e: _text(base64.b64decode(e["request"]).decode(errors="replace")),
        "REPLY": lambda e: _text(base64.b64decode(e["reply"]).decode(errors="replace")),
    }
    show_list(client, islice(_entries(client, endpoint), limit), columns, _no_log(endpoint))


@click.command()
@with_source
@click.option("--limit", type=click.IntRange(1), default=1000, show_default=True, help="Requests.")
@click.option("--top", type=click.IntRange(0), default=20, show_default=True, help="Rows to print.")
@with_client
def replay(client: Client, source: Source, endpoint: str, limit: int, top: int) -> None:
    """Send an endpoint's logged requests to a candidate, and show the rows that change.

    The candidate, a file or MODEL@VERSION, is deployed with no traffic for as long as that takes.
    """
    if not (logged := list(islice(_entries(client, endpoint), limit))):
        raise click.ClickException(_no_log(endpoint))
    name = client.endpoint(endpoint)
    entries = [entry for entry in logged if _answer_in(entry) is not None]
    with (
        _deployed(client, name, version_of(client, source)) as deployed_id,
        progress(f"Replaying {len(entries):,} requests"),
        ThreadPoolExecutor(CALLERS) as callers,
    ):
        answers = list(callers.map(lambda entry: _ask(client, name, deployed_id, entry), entries))
    result = _compare(entries, answers) | {"skipped": len(logged) - len(entries)}
    show_json(result) if client.as_json else _show(result, top)


def _answer_in(entry: Json) -> Any:
    """None for a request that failed, or whose answer is not JSON."""
    try:
        return predictions_in(base64.b64decode(entry["reply"])) if entry["status"] == 200 else None
    except ValueError:
        return None


@contextmanager
def _deployed(client: Client, endpoint: str, version: str) -> Iterator[str]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it is undeployed then too.
    with progress("Starting the candidate"):
        request = {"deployedModel": {"model": version}}
        deployed = client.finish(client.call("POST", f"{endpoint}:deployModel", request))
    try:
        yield deployed["deployedModel"]["id"]
    finally:
        leaving = {"deployedModelId": deployed["deployedModel"]["id"]}
        client.finish(client.call("POST", f"{endpoint}:undeployModel", leaving))


def _ask(client: Client, endpoint: str, deployed_id: str, entry: Json) -> Any:
    own = {"X-Vertex-AI-Deployed-Model-Id": deployed_id, "X-Roost-Replay": entry["verb"]}
    try:
        body = base64.b64decode(entry["request"])
        return predictions_in(
            client.send("POST", f"/v1/{endpoint}:predict", body, entry["headers"] | own)
        )
    except Refused as refused:
        return refused
    except ValueError:
        return "(not JSON)"


def _compare(entries: list[Json], answers: list[Any]) -> Json:
    differences, changed, errors, count = Differences(), [], [], 0
    for entry, answer in zip(entries, answers, strict=True):
        if isinstance(answer, Refused):
            errors.append({"request": entry["id"], "error": answer.message})
            continue
        differences.add(logged := _answer_in(entry), answer)
        has_rows = type(logged) is type(answer) is list and len(logged) == len(answer)
        rows = list(zip(logged, answer, strict=True)) if has_rows else [(logged, answer)]
        instances = _instances_in(entry, len(rows))
        count += len(rows)
        changed += [
            {"request": entry["id"], "row": row, "instance": instances[row]}
            | {"logged": ours, "candidate": theirs, "distance": _distance(ours, theirs)}
            for row, (ours, theirs) in enumerate(rows)
            if json.dumps(ours) != json.dumps(theirs)
        ]
    difference, output = differences.largest()
    return {
        "requests": len(entries),
        "rows": count,
        "difference": difference,
        "differenceIn": output if difference else "",
        "changed": sorted(changed, key=lambda row: -row["distance"]),
        "errors": errors,
    }


def _instances_in(entry: Json, count: int) -> list[Any]:
    try:
        instances = json.loads(base64.b64decode(entry["request"]))["instances"]
    except (LookupError, TypeError, ValueError):
        instances = None
    return instances if type(instances) is list and len(instances) == count else [None] * count


def _distance(ours: Any, theirs: Any) -> float:
    """To put the rows in order: the largest gap between two numbers, or 1 for another label."""
    (row := Differences()).add([ours], [theirs])
    gaps = [(each.distance / each.count) ** 0.5 for each in row.numbers.values()]
    return float(max(gaps + [float(each.difference > 0) for each in row.labels.values()]))


def _show(result: Json, top: int) -> None:
    columns = {
        "REQUEST": lambda row: f"{row['request']}[{row['row']}]",
        "INSTANCE": lambda row: "-" if row["instance"] is None else _text(row["instance"]),
        "LOGGED": lambda row: _text(row["logged"], 30),
        "CANDIDATE": lambda row: _text(row["candidate"], 30),
    }
    if shown := result["changed"][:top]:
        show_table(shown, columns, "")
    say(
        f"{len(result['changed']):,} of {result['rows']:,} rows changed. The difference is "
        f"{result['difference']:.3f}, on a rollout's scale of 0 to 1."
    )
    if errors := result["errors"]:
        say(f"The candidate failed {len(errors):,} requests. The first got: {errors[0]['error']}")
    if result["skipped"]:
        say(f"{result['skipped']:,} requests were left out: they had failed, or got no JSON.")


COMMANDS = [requests, replay]
