"""Asking an endpoint. The flags are those of `gcloud ai endpoints`."""

import json
import sys
from string import punctuation
from typing import BinaryIO
from urllib.parse import quote

import click

from roost.cli.bars import show_explanations
from roost.cli.output import say
from roost.client import Client, with_client

_pin_option = click.option("--deployed-model-id", help="Ask this one, whatever the traffic split.")
_request_option = click.option(
    "--json-request",
    type=click.File("rb"),
    required=True,
    help='A file with {"instances": [...]}, or - for standard input.',
)


def _ask(
    client: Client, name: str, verb: str, body: bytes, pin: str | None, headers: dict[str, str]
) -> bytes:
    headers = {"content-type": "application/json"} | headers
    if pin:
        headers["x-vertex-ai-deployed-model-id"] = pin
    return client.send("POST", f"/v1/{client.endpoint(name)}:{verb}", body, headers)


def _body_of(request: str) -> bytes:
    if not request.startswith("@"):
        return request.encode()
    content: bytes = click.File("rb").convert(request[1:], None, click.get_current_context()).read()
    return content


def _headers_of(listed: str) -> dict[str, str]:
    pairs = [header.partition("=") for header in listed.split(",") if header]
    return {name.strip().lower(): value for name, _, value in pairs}


@click.command()
@click.argument("endpoint")
@_request_option
@_pin_option
@with_client
def predict(
    client: Client, endpoint: str, json_request: BinaryIO, deployed_model_id: str | None
) -> None:
    """Print an endpoint's predictions, one on each line."""
    reply = _ask(client, endpoint, "predict", json_request.read(), deployed_model_id, {})
    if client.as_json:
        click.echo(reply)
    else:
        say(
            "\n".join(
                json.dumps(one, ensure_ascii=False) for one in json.loads(reply)["predictions"]
            )
        )


@click.command("raw-predict")
@click.argument("endpoint")
@click.option("--request", required=True, help="The body, or @FILE, or @- for standard input.")
@click.option("--http-headers", default="", metavar="NAME=VALUE,...")
@_pin_option
@with_client
def raw_predict(
    client: Client, endpoint: str, request: str, http_headers: str, deployed_model_id: str | None
) -> None:
    """Send a body as it is, and print the reply as it is."""
    body, headers = _body_of(request), _headers_of(http_headers)
    reply = _ask(client, endpoint, "rawPredict", body, deployed_model_id, headers)
    click.echo(reply, nl=sys.stdout.isatty())


@click.command()
@click.argument("endpoint")
@_request_option
@click.option(
    "--top",
    type=click.IntRange(1),
    default=12,
    show_default=True,
    help="How many features get a bar of their own.",
)
@_pin_option
@with_client
def explain(
    client: Client, endpoint: str, json_request: BinaryIO, top: int, deployed_model_id: str | None
) -> None:
    """Draw how far each feature moved each prediction from the baseline's."""
    reply = _ask(client, endpoint, "explain", json_request.read(), deployed_model_id, {})
    if client.as_json:
        click.echo(reply)
    else:
        show_explanations(json.loads(reply), top)


@click.command()
@click.argument("endpoint")
@click.argument("path")
@click.option("--request", help="The body, or @FILE, or @- for standard input.")
@click.option("-X", "--http-method", help="[default: POST with a body, and else GET]")
@click.option("--http-headers", default="", metavar="NAME=VALUE,...")
@_pin_option
@with_client
def invoke(client: Client, endpoint: str, path: str, request: str | None, **options: str) -> None:
    """Call a path of a model's own server, and print the reply as it comes."""
    body = None if request is None else _body_of(request)
    method = options["http_method"] or ("GET" if body is None else "POST")
    pin = f"/deployedModels/{options['deployed_model_id']}" * bool(options["deployed_model_id"])
    target = quote(f"/v1/{client.endpoint(endpoint)}{pin}/invoke/") + quote(
        path.lstrip("/"), punctuation
    )
    headers = ({"content-type": "application/json"} if body else {}) | _headers_of(
        options["http_headers"]
    )
    for chunk in client.stream(method.upper(), target, body, headers):
        click.echo(chunk, nl=False)
    if sys.stdout.isatty():
        click.echo()


COMMANDS = [predict, raw_predict, explain, invoke]
