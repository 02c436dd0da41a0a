"""Staging buckets: `gs://` names for files that clients have sent to Roost, or that it has made.

A bucket that was asked for is Roost's own, with every name in it. One that only an upload made is
*implied*: it hides no more of Google's bucket of that name than what is staged in it.
"""

import base64
import io
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, NamedTuple

import google_crc32c
from django.conf import settings

from endpoints import store
from endpoints.errors import ApiError, invalid, not_found
from endpoints.names import UPLOADS_BUCKET

MAX_OBJECT_BYTES = 50 << 30
ABANDONED_AFTER = timedelta(days=1)
_BUILT_IN = (UPLOADS_BUCKET, "staging")
"""The second is the SDK's default. It must never be taken for a stranger's bucket."""

_UPLOADS = f"gs://{UPLOADS_BUCKET}/"
_IMPLIED = b"implied"
_PARTIAL = "partial-"
_CHUNK_BYTES = 1 << 20


class Object(NamedTuple):
    bucket: str
    name: str
    size: int
    time: datetime


def url_of(name: str) -> str:
    """Of a bucket, or of a bucket and an object's name."""
    parts = name.split("/")
    if (
        len(name) > 1024
        or re.search("[\0\ud800-\udfff]", name)
        or "::" in name  # fsspec chains URLs by that.
        or any(part in ("", ".", "..") or len(os.fsencode(part)) > 255 for part in parts)
    ):
        raise invalid(f"{name[:200]!r} is not a bucket and an object name.")
    return store.url_of("staging", name)


def _exists(name: str) -> bool:
    with store.opened(url_of(name)) as (filesystem, path):
        return bool(filesystem.exists(path))


def create_bucket(bucket: str, mark: bytes = b"") -> None:
    """Its mark is a file, since neither a remote store nor a backup has empty folders."""
    with store.opened(url_of(bucket)) as (filesystem, path):
        filesystem.makedirs(_mark_of(path).rpartition("/")[0], exist_ok=True)
        filesystem.pipe_file(_mark_of(path), mark)


def _mark_of(path: str) -> str:
    return "{}/buckets/{}".format(*path.rsplit("/staging/", 1))


def has_bucket(bucket: str) -> bool:
    with store.opened(url_of(bucket)) as (filesystem, path):
        return bool(
            bucket in _BUILT_IN or filesystem.exists(_mark_of(path)) or filesystem.isdir(path)
        )


def _is_implied(bucket: str) -> bool:
    with store.opened(url_of(bucket)) as (filesystem, path):
        mark = _mark_of(path)
        return bool(filesystem.exists(mark) and filesystem.cat_file(mark) == _IMPLIED)


def locate(uri: str) -> str | None:
    """Where a URI points, if that is into one of Roost's own buckets."""
    name = uri.removeprefix("gs://").rstrip("/")
    if not (uri.startswith("gs://") and has_bucket(bucket := name.partition("/")[0])):
        return None
    # With no way to Google's buckets there is nothing to hide, and a job may write here.
    if _is_implied(bucket) and find_spec("gcsfs"):
        with store.opened(url_of(name)) as (filesystem, path):
            if not (filesystem.find(path) or any(map(filesystem.isfile, filesystem.glob(path)))):
                return None
    return url_of(name)


def find(uri: str) -> str | None:
    if (url := locate(uri)) and not _exists(uri.removeprefix("gs://").rstrip("/")):
        raise invalid(f"{uri} is not in that staging bucket.")
    return url


def _object(bucket: str, name: str, found: dict[str, Any]) -> Object:
    time = found.get("LastModified") or datetime.fromtimestamp(found.get("mtime", 0), UTC)
    return Object(bucket, name, found["size"], time)


def look_up(bucket: str, name: str) -> Object | None:
    with store.opened(url_of(f"{bucket}/{name}")) as (filesystem, path):
        return _object(bucket, name, filesystem.info(path)) if filesystem.isfile(path) else None


def find_object(bucket: str, name: str) -> Object:
    if not (found := look_up(bucket, name)):
        raise not_found(f"gs://{bucket}/{name[:200]}")
    return found


def objects_in(bucket: str, prefix: str) -> Iterator[Object]:
    folder = f"{bucket}/{prefix}".rpartition("/")[0]
    with store.opened(url_of(folder)) as (filesystem, path):
        for file, found in filesystem.find(path, detail=True).items():
            name = (folder + file.removeprefix(path)).partition("/")[2]
            if name.startswith(prefix) and found["type"] == "file":
                yield _object(bucket, name, found)


def is_of_an_upload(found: Object) -> bool:
    """Its parts and its receipt are Roost's own, and no object of a user's."""
    return found.bucket == UPLOADS_BUCKET and found.name.startswith(_PARTIAL)


def read(found: Object, start: int, end: int) -> Generator[bytes, None, None]:
    url = url_of(f"{found.bucket}/{found.name}")
    with store.opened(url) as (filesystem, path), filesystem.open(path, "rb") as file:
        file.seek(start)
        while chunk := file.read(min(_CHUNK_BYTES, end - file.tell())):
            yield chunk


class _Spool(io.BufferedRandom):
    """A request's body in a local store. Once it is read, nothing writes it again."""


@contextmanager
def new_spool() -> Iterator[IO[bytes]]:
    """A file for a request's body. One that a crash leaves goes as an abandoned upload does."""
    if not store.is_local():
        with tempfile.TemporaryFile(dir=settings.HOME.root) as file:  # /tmp may be memory.
            yield file
        return
    path = Path(url_of(f"{UPLOADS_BUCKET}/{_PARTIAL}{secrets.token_hex(16)}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _Spool(io.FileIO(path, "x+")) as file:
            yield file
    finally:
        path.unlink(missing_ok=True)


class Upload:
    """An object that is part way in. It appears whole or not at all.

    Each part is a file of its own, since any control may take the next and a bucket cannot append.
    """

    def __init__(self, upload_id: str) -> None:
        self.id = upload_id
        self._folder = url_of(f"{UPLOADS_BUCKET}/{_PARTIAL}{upload_id}")

    @classmethod
    def begin(cls, bucket: str, name: str) -> "Upload":
        url_of(f"{bucket}/{name}")  # To refuse a bad name now.
        if "\n" in name:
            raise invalid(f"{name[:200]!r} has a line feed, so no URL could name the object.")
        upload = cls(secrets.token_hex(16))
        with store.opened(upload._folder) as (filesystem, folder):
            filesystem.makedirs(folder)
            filesystem.pipe_file(f"{folder}/target", os.fsencode(f"{bucket}/{name}"))
        return upload

    def _parts(self) -> dict[str, int]:
        """Their sizes, in their order."""
        with store.opened(self._folder) as (filesystem, folder):
            if not (files := filesystem.find(folder, detail=True)):
                raise not_found("That upload")
        return {path: files[path]["size"] for path in sorted(files) if path[-1].isdecimal()}

    @property
    def size(self) -> int:
        return sum(self._parts().values())

    def write(self, start: int, content: IO[bytes]) -> None:
        """What it has already is skipped. A whole spool becomes the part, with no copy."""
        if start > (size := self.size):
            raise invalid(f"The upload has {size} bytes, so it cannot go on from {start}.")
        while start < size and (skipped := content.read(min(_CHUNK_BYTES, size - start))):
            start += len(skipped)
        part = f"{self._folder}/{size:015}"
        with suppress(FileExistsError):  # A repeat of this request came first.
            is_whole_spool = isinstance(content, _Spool) and not content.tell()
            if not (is_whole_spool and store.link(content.name, part)):
                _copy_in(content, part)
        if self.size > MAX_OBJECT_BYTES:
            self.discard()
            raise invalid(f"An object is at most {MAX_OBJECT_BYTES >> 30} GB.")

    def finish(
        self, expected_crc32c: object = None, is_resumable: bool = False
    ) -> tuple[Object, str]:
        """The object, and its checksum as Cloud Storage spells it."""
        parts = list(self._parts())
        try:
            with store.opened(self._folder) as (filesystem, folder):
                whole = parts[0] if len(parts) == 1 else f"{folder}/whole"
                crc32c = _join(filesystem, parts, whole)
                if expected_crc32c not in (None, crc32c):
                    raise invalid("The object's crc32c is not the one that came with it.")
                target = os.fsdecode(filesystem.cat_file(f"{folder}/target"))
                if not has_bucket(bucket := target.partition("/")[0]):
                    create_bucket(bucket, _IMPLIED)
                _move_in(whole, url_of(target))
        except ApiError:  # After a fault of the store's, the parts stay for another try.
            self.discard()
            raise
        self.discard()
        if is_resumable:
            with store.opened(self._folder) as (filesystem, folder):
                filesystem.makedirs(folder, exist_ok=True)
                filesystem.pipe_file(f"{folder}/receipt", os.fsencode(f"{crc32c} {target}"))
        return find_object(*target.split("/", 1)), crc32c

    def receipt(self) -> tuple[Object, str] | None:
        """What `finish` gave, for a client that missed it."""
        with store.opened(f"{self._folder}/receipt") as (filesystem, path):
            if not filesystem.exists(path):
                return None
            crc32c, _, target = os.fsdecode(filesystem.cat_file(path)).partition(" ")
        return find_object(*target.split("/", 1)), crc32c

    def discard(self) -> None:
        with suppress(OSError):
            remove(UPLOADS_BUCKET, f"{_PARTIAL}{self.id}")


def _copy_in(content: IO[bytes], url: str) -> None:
    with store.opened(url) as (filesystem, path):
        # An artifact may come to share a local part, so none is ever written over.
        file = filesystem.open(path, "xb" if store.is_local() else "wb")
        try:
            with file:
                shutil.copyfileobj(content, file, _CHUNK_BYTES)
        except OSError:
            with suppress(OSError):  # If the disk is full, this is likely what filled it.
                filesystem.rm_file(path)
            raise


def _join(filesystem: Any, parts: list[str], whole: str) -> str:
    checksum = google_crc32c.Checksum()
    with ExitStack() as stack:
        joined = None if whole in parts else stack.enter_context(filesystem.open(whole, "wb"))
        for part in parts:
            with filesystem.open(part, "rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    checksum.update(chunk)
                    if joined:
                        joined.write(chunk)
    return base64.b64encode(checksum.digest()).decode()


def _move_in(source: str, url: str) -> None:
    with store.opened(url) as (filesystem, path):
        if not store.is_local():
            filesystem.cp_file(source, path)
            return
    try:
        store.sync(source)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(source).replace(path)
        store.sync(Path(path).parent)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise invalid(
            f"{Path(path).name!r} cannot be both an object and a folder of objects."
        ) from None


def remove(bucket: str, name: str, with_contents: bool = True) -> None:
    """With the folders that it leaves empty."""
    with store.opened(url_of(f"{bucket}/{name}")) as (filesystem, path):
        files = list(filesystem.find(path)) if with_contents else [path]
        for file in files:
            filesystem.rm_file(file)  # Not `rm`, which reads a name as a pattern.
        if store.is_local():
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                for folder in Path(path).parents[: name.count("/")]:
                    folder.rmdir()


def is_upload(uri: str) -> bool:
    """Whether it is in the command's bucket, and so goes when its import ends."""
    return uri.startswith(_UPLOADS)


def discard_upload(uri: str) -> None:
    if is_upload(uri):
        with suppress(ApiError, OSError):
            remove(UPLOADS_BUCKET, uri.removeprefix(_UPLOADS).rstrip("/"))


def discard_abandoned_uploads(in_use: Iterable[str]) -> None:
    """`in_use` has the URIs that imports and jobs have yet to read or write."""
    kept = {uri.removeprefix(_UPLOADS).partition("/")[0] for uri in in_use}
    newest: dict[str, datetime] = {}
    for found in objects_in(UPLOADS_BUCKET, ""):
        upload = found.name.partition("/")[0]
        newest[upload] = max(found.time, newest.get(upload, found.time))
    for upload, time in newest.items():
        if datetime.now(UTC) - time > ABANDONED_AFTER and upload not in kept:
            remove(UPLOADS_BUCKET, upload)
