"""Sending local files to the command's staging bucket."""

import re
import secrets
from collections.abc import Iterator
from pathlib import Path

import click

from endpoints.names import UPLOADS_BUCKET, is_model_file
from roost.cli.output import progress
from roost.client import Client

_CHUNK_BYTES = 1 << 20


def uri_of(client: Client, source: str) -> str:
    """A local file or folder is uploaded, to have one."""
    if "://" in source:
        return re.sub("^huggingface://", "hf://", source)
    if not (path := Path(source).expanduser()).exists():
        raise click.ClickException(f"{path} does not exist.")
    folder = path if path.is_dir() else path.parent
    found = (file for file in path.rglob("*") if is_model_file(file, folder))
    files = [file for file in found if file.is_file()] if path.is_dir() else [path]
    if not files:
        raise click.ClickException(f"{path} holds no files.")
    total, sent = max(1, sum(file.stat().st_size for file in files)), 0

    def chunks(file: Path) -> Iterator[bytes]:
        nonlocal sent
        with file.open("rb") as content:
            while chunk := content.read(_CHUNK_BYTES):
                sent += len(chunk)
                yield chunk

    prefix = secrets.token_hex(8)
    with progress(f"Uploading {path.resolve().name}", lambda: f"{sent * 100 // total}%"):
        for file in files:
            name = f"{prefix}/{file.relative_to(folder)}"
            route = f"/upload/storage/v1/b/{UPLOADS_BUCKET}/o"
            client.send("POST", route, chunks(file), uploadType="media", name=name)
    return f"gs://{UPLOADS_BUCKET}/{prefix}" + ("" if path.is_dir() else f"/{path.name}")
