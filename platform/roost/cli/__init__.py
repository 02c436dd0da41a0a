"""The `roost` command. Only the commands that serve import Django, so the rest start quickly."""

import sys

import click

from roost.cli import (
    batch,
    cluster,
    console,
    deploy,
    keys,
    predict,
    replay,
    resources,
    rollout,
    serve,
    tfserving,
    traffic,
)
from workers.lifeline import die_when_closed


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="roost")
@click.option("--lifeline", is_flag=True, hidden=True, help="Die when standard input closes.")
def main(lifeline: bool) -> None:
    """Serve models on your own machines, behind Vertex AI's API."""
    if lifeline:
        die_when_closed(sys.stdin.fileno())


_MODULES = (
    serve,
    tfserving,
    deploy,
    rollout,
    replay,
    predict,
    batch,
    traffic,
    resources,
    keys,
    console,
    cluster,
)
for module in _MODULES:
    for command in module.COMMANDS:
        main.add_command(command)
