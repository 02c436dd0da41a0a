"""Staging buckets: `gs://` names for files that clients have sent to Roost, or that it has made."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from django.conf import settings

from endpoints.errors import ApiError, invalid, not_found
from endpoints.names import UPLOADS_BUCKET

MAX_OBJECT_BYTES = 50 << 30
ABANDONED_S = 24 * 3600


def path_of(name: str) -> Path:
    """Of a bucket, or of a bucket and an object's name."""
    parts = name.split("/")
    if (
        len(name) > 1024
        or "\0" in name
        or any(part in ("", ".", "..") or len(os.fsencode(part)) > 255 for part in parts)
    ):
        raise invalid(f"{name[:200]!r} is not a bucket and an object name.")
    return Path(settings.ARTIFACTS, "staging", *parts)


def locate(uri: str) -> Path | None:
    """Where a URI points, if that is into one of Roost's own buckets."""
    name = uri.removeprefix("gs://").rstrip("/")
    own = uri.startswith("gs://") and path_of(name.partition("/")[0]).is_dir()
    return path_of(name) if own else None


def find(uri: str) -> Path | None:
    if (path := locate(uri)) and not path.exists():
        raise invalid(f"{uri} is not in that staging bucket.")
    return path


def find_object(bucket: str, name: str) -> Path:
    if not (path := path_of(f"{bucket}/{name}")).is_file():
        raise not_found(f"gs://{bucket}/{name[:200]}")
    return path


def names_in(bucket: str, prefix: str) -> Iterator[str]:
    root = path_of(bucket)
    folder = path_of(f"{bucket}/{prefix}".rpartition("/")[0])
    for parent, _, files in os.walk(folder):
        names = (str(Path(parent, file).relative_to(root)) for file in files)
        yield from (name for name in names if name.startswith(prefix))


class Upload:
    """An object that is part way in. It appears whole or not at all."""

    def __init__(self, upload_id: str) -> None:
        self.id = upload_id
        self._folder = path_of(f"{UPLOADS_BUCKET}/partial-{upload_id}")
        self.content = self._folder / "content"

    @classmethod
    def begin(cls, bucket: str, name: str) -> "Upload":
        path_of(f"{bucket}/{name}")  # To refuse a bad name now.
        upload = cls(secrets.token_hex(16))
        upload._folder.mkdir(parents=True)
        upload.content.touch()
        (upload._folder / "target").write_bytes(os.fsencode(f"{bucket}/{name}"))
        return upload

    @property
    def size(self) -> int:
        if not self.content.exists():
            raise not_found("That upload")
        return self.content.stat().st_size

    def write(self, start: int, content: IO[bytes]) -> None:
        if start > self.size:
            raise invalid(f"The upload has {self.size} bytes, so it cannot go on from {start}.")
        with self.content.open("r+b") as file:
            file.seek(start)
            shutil.copyfileobj(content, file, 1 << 20)
        if self.size > MAX_OBJECT_BYTES:
            self.discard()
            raise invalid(f"An object is at most {MAX_OBJECT_BYTES >> 30} GB.")

    def finish(self) -> tuple[str, str]:
        """Its bucket and its name."""
        target = os.fsdecode((self._folder / "target").read_bytes())
        try:
            _move_in(self.content, path_of(target))
        finally:
            self.discard()
        bucket, _, name = target.partition("/")
        return bucket, name

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _move_in(file: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise invalid(
            f"{target.name!r} cannot be both an object and a folder of objects."
        ) from None


def remove(bucket: str, path: Path) -> None:
    """With the folders that it leaves empty."""
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with suppress(OSError):
        while path_of(bucket) in (path := path.parent).parents:
            path.rmdir()


def discard_upload(uri: str) -> None:
    """Remove what the URI names, if that is in the command's bucket."""
    name = uri.removeprefix("gs://").rstrip("/")
    if uri.startswith("gs://") and name.startswith(f"{UPLOADS_BUCKET}/"):
        with suppress(ApiError, OSError):
            remove(UPLOADS_BUCKET, path_of(name))


def discard_abandoned_uploads() -> None:
    for upload in path_of(UPLOADS_BUCKET).glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - upload.stat().st_mtime > ABANDONED_S:
                remove(UPLOADS_BUCKET, upload)
