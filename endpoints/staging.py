"""Staging buckets: `gs://` names for files that clients have sent to Roost."""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from django.conf import settings

from endpoints.errors import ApiError, invalid
from endpoints.names import UPLOADS_BUCKET

MAX_OBJECT_BYTES = 50 << 30
ABANDONED_S = 24 * 3600


def _path(name: str) -> Path:
    parts = name.split("/")
    if (
        len(name) > 1024
        or "\0" in name
        or any(part in ("", ".", "..") or len(part.encode()) > 255 for part in parts)
    ):
        raise invalid(f"{name[:200]!r} is not a bucket and an object name.")
    return Path(settings.ARTIFACTS, "staging", *parts)


def find(uri: str) -> Path | None:
    """Where a URI points, if that is into one of Roost's own buckets."""
    name = uri.removeprefix("gs://").rstrip("/")
    if uri.startswith("gs://") and _path(bucket := name.partition("/")[0]).is_dir():
        if not _path(name).exists():
            raise invalid(f"{uri} is not in the staging bucket {bucket}.")
        return _path(name)
    return None


def put(bucket: str, name: str, content: IO[bytes]) -> int:
    """Store an object, whole or not at all, and return its size."""
    target = _path(f"{bucket}/{name}")
    uploads = _path(UPLOADS_BUCKET)
    uploads.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=uploads) as folder:
        partial = Path(folder, "object")
        with partial.open("wb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(target)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise invalid(f"{name!r} cannot be both an object and a folder of objects.") from None
    return target.stat().st_size


def discard_upload(uri: str) -> None:
    """Remove what the URI names, if that is in the command's bucket, and folders left empty."""
    if not uri.startswith(f"gs://{UPLOADS_BUCKET}/"):
        return
    with suppress(ApiError, OSError):
        path, bucket = _path(uri.removeprefix("gs://").rstrip("/")), _path(UPLOADS_BUCKET)
        if path != bucket:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        while bucket in (path := path.parent).parents:
            path.rmdir()


def discard_abandoned_uploads() -> None:
    for upload in _path(UPLOADS_BUCKET).glob("*"):
        if time.time() - upload.stat().st_mtime > ABANDONED_S:
            shutil.rmtree(upload, ignore_errors=True)
