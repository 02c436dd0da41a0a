"""`roost batch`: from files of instances to files of predictions."""

import json
import re
import secrets
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from endpoints.names import UPLOADS_BUCKET
from roost.cli.output import last_part, printable, progress, say, show_json, show_table
from roost.cli.upload import uri_of
from roost.client import Client, Json, with_client

POLL_S = 0.1
_FORMATS = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet"}
_ACTIVE = ("JOB_STATE_PENDING", "JOB_STATE_RUNNING")
_STAGED = re.compile(rf"gs://{UPLOADS_BUCKET}/\w+/")
"""Where an upload went, which means nothing to whoever named a local file."""
_format = click.Choice(["jsonl", "csv", "parquet"])


@click.command()
@click.argument("model", metavar="MODEL[@VERSION]")
@click.argument("inputs", metavar="PATH_OR_URI...", nargs=-1, required=True)
@click.option("--output", required=True, metavar="FOLDER_OR_URI")
@click.option("--key", help="The field that names a row. The model does not see it.")
@click.option("--format", "input_format", type=_format, help="[default: by the first's suffix]")
@click.option("--output-format", type=_format, default="jsonl", show_default=True)
@click.option("--method", help="What answers, such as predict_proba.")
@click.option("--explain", is_flag=True, help="Add each prediction's explanation.")
@with_client
def batch(client: Client, model: str, inputs: list[str], output: str, **options: Any) -> None:
    """Predict for every row of some files, on the workers. Exits with 1 if the job fails."""
    local = None if "://" in output else Path(output).expanduser()
    if local and local.is_file():
        raise click.ClickException(f"{local} is a file, and --output is a folder.")
    if local and any(local.glob("prediction.*")):
        raise click.ClickException(f"{local} holds another job's predictions.")
    name = client.call("GET", client.model(model))["name"]  # To refuse before the upload.
    if local:
        try:
            local.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise click.ClickException(f"{local} cannot be made: {error.strerror}.") from None
    uris = [uri_of(client, each) for each in inputs]
    prefix = f"gs://{UPLOADS_BUCKET}/{secrets.token_hex(8)}" if local else output
    request = {
        "displayName": Path(inputs[0]).name[:128] or "batch",
        "model": name,
        "inputConfig": {
            "instancesFormat": options["input_format"] or _format_of(inputs[0]),
            "gcsSource": {"uris": uris},
        },
        "outputConfig": {
            "predictionsFormat": options["output_format"],
            "gcsDestination": {"outputUriPrefix": prefix},
        },
        "instanceConfig": {"keyField": options["key"]},
        "modelParameters": options["method"] and {"method": options["method"]},
        "generateExplanation": options["explain"],
    }
    try:
        job = _finish(client, client.call("POST", f"{client.parent}/batchPredictionJobs", request))
    finally:
        for uri in (uri for uri, given in zip(uris, inputs, strict=True) if uri != given):
            _take(client, uri, None)
    folder = job["outputInfo"]["gcsOutputDirectory"]
    if local:
        _take(client, folder, local)
    if "error" in job:
        kept = f"\nThe {job['doneShards']} shards that were done are in {local or folder}"
        cause = _STAGED.sub("", job["error"]["message"])
        raise click.ClickException(cause + kept * bool(job["doneShards"]))
    if local and (cause := _first_error(local)):
        click.echo(printable(f"The first error: {cause}"), err=True)
    if not int(job["completionStats"]["successfulCount"]):
        raise click.ClickException(f"Every row failed. The errors are in {local or folder}")
    if client.as_json:
        show_json(job)
    else:
        say(f"{_counts(job)}, by {_version_of(job)}. They are in {local or folder}")


def _format_of(source: str) -> str:
    path = Path(source).expanduser()
    first = min((each for each in path.glob("[!._]*")), default=path) if path.is_dir() else path
    return _FORMATS.get(first.suffix.lower(), "jsonl")


def _first_error(folder: Path) -> str:
    for path in sorted(folder.glob("prediction.errors-*")):
        with path.open("rb") as lines:
            if line := lines.readline():
                return _STAGED.sub("", json.loads(line)["error"]["message"])
    return ""


def _version_of(job: Json) -> str:
    return f"{last_part(job['model']).partition('@')[0]}@{job['modelVersionId']}"


def _counts(job: Json) -> str:
    stats = job["completionStats"]
    counts = {"prediction": int(stats["successfulCount"]), "error": int(stats["failedCount"])}
    return " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def _finish(client: Client, job: Json) -> Json:
    try:
        with progress(
            "Predicting", lambda: f"{job['doneShards']} of {job['shards']} shards, {_counts(job)}"
        ):
            while job["state"] in _ACTIVE:
                time.sleep(POLL_S)
                job = client.call("GET", job["name"])
    except KeyboardInterrupt:
        client.call("POST", f"{job['name']}:cancel", {})
        raise
    return job


def _take(client: Client, uri: str, folder: Path | None) -> None:
    """Move staged objects into a folder, or with none just delete them."""
    objects = f"/storage/v1/b/{UPLOADS_BUCKET}/o"
    prefix = uri.removeprefix(f"gs://{UPLOADS_BUCKET}/")
    while items := json.loads(client.send("GET", objects, prefix=prefix))["items"]:
        for item in items:
            if folder:
                with (folder / last_part(item["name"])).open("wb") as file:
                    file.writelines(
                        client.stream("GET", f"{objects}/{quote(item['name'], '')}?alt=media")
                    )
            client.send("DELETE", f"{objects}/{item['name']}")


@click.group()
def jobs() -> None:
    """Batch prediction jobs."""


@jobs.command("list")
@with_client
def list_jobs(client: Client) -> None:
    """The newest first."""
    found = list(client.pages(f"{client.parent}/batchPredictionJobs", "batchPredictionJobs"))
    columns: dict[str, Any] = {
        "JOB": lambda job: last_part(job["name"]),
        "MODEL": _version_of,
        "STATE": lambda job: job["state"].removeprefix("JOB_STATE_").lower(),
        "SO FAR": _counts,
    }
    show_json(found) if client.as_json else show_table(found, columns, "There are no jobs.")


@jobs.command()
@click.argument("job")
@with_client
def describe(client: Client, job: str) -> None:
    """All of one job, as JSON."""
    show_json(client.call("GET", client.name("batchPredictionJobs", job)))


@jobs.command()
@click.argument("job")
@with_client
def cancel(client: Client, job: str) -> None:
    """Stop a job. The shards that are done keep their files."""
    client.call("POST", f"{client.name('batchPredictionJobs', job)}:cancel", {})


COMMANDS = [batch, jobs]
