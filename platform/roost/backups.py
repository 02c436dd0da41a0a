"""Backups: one tar file, which any later Roost can restore, onto any database and store.

manifest.json      the migrations that had been applied
token              the admin key, if the home has it
tables/APP.MODEL   a line of JSON for each row, as of those migrations
store/...          the artifacts and the staged files
"""

import base64
import io
import json
import lzma
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.color import no_style
from django.db import IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor

from endpoints import artifacts, store
from endpoints.errors import invalid
from endpoints.names import UPLOADS_BUCKET
from endpoints.services import revisions
from roost import install
from roost.home import write_private

ROWS_AT_ONCE = 200
MAX_NOTE_BYTES = 1 << 20
"""Of the manifest and the token, which are read whole."""

_ALIVE = ("endpoints.control", "endpoints.gateway", "endpoints.lease", "sessions.session")
"""These would say that processes which are gone are still there."""

_OF_A_BAD_FILE = (
    *(EOFError, KeyError, RecursionError, TypeError, ValueError, IntegrityError, ValidationError),
    *(lzma.LZMAError, tarfile.TarError, zlib.error),
)

Migration = tuple[str, str]


def _tables(migrations: list[Migration]) -> dict[str, Any]:
    state = MigrationExecutor(connection).loader.project_state(migrations)
    models = state.apps.get_models(include_auto_created=True)
    return {model._meta.label_lower: model for model in models}


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except _OF_A_BAD_FILE as error:
        raise invalid(f"{file} is not a whole backup of Roost's ({error}).") from None
    except OSError as error:
        raise invalid(f"A file cannot be read or written: {error}.") from None


def write(file: Path) -> None:
    if not (migrations := sorted(MigrationExecutor(connection).loader.applied_migrations)):
        raise invalid("There is nothing to back up: check ROOST_HOME and ROOST_DATABASE_URL.")
    with _explained(file), tempfile.TemporaryDirectory(dir=file.parent) as drafts:
        (draft := Path(drafts, "backup")).touch(0o600)
        with tarfile.open(draft, "w") as archive:
            _add(
                archive,
                "manifest.json",
                io.BytesIO(json.dumps({"migrations": migrations}).encode()),
            )
            if settings.HOME.token.exists():
                _add(archive, "token", io.BytesIO(settings.HOME.token.read_bytes()))
            tables = _tables(migrations)
            with revisions.snapshot():
                digests = _in_use(tables)
                for label in sorted(tables.keys() - _ALIVE):
                    with tempfile.TemporaryFile(dir=drafts) as rows:
                        _dump(tables[label], rows)
                        _add(archive, f"tables/{label}", rows)
            _add_store(archive, digests)
            if not digests <= _in_use(tables):  # Its files may have been half gone.
                raise invalid("A version was deleted during the backup: try again.")
        store.sync(draft)
        draft.replace(file)


def _in_use(tables: dict[str, Any]) -> set[str]:
    pairs = tables["endpoints.version"].objects.values_list("artifact", "plan")
    return {digest for pair in pairs for digest in pair if digest}


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    (member := tarfile.TarInfo(name)).size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(member, content)


def _dump(model: Any, file: IO[bytes]) -> None:
    def as_text(value: Any) -> str:
        is_binary = isinstance(value, bytes | memoryview)
        return base64.b64encode(value).decode() if is_binary else value.isoformat()

    rest = model.objects.order_by("pk").values()
    while rows := list(rest[:ROWS_AT_ONCE]):
        file.writelines(json.dumps(row, default=as_text).encode() + b"\n" for row in rows)
        rest = model.objects.order_by("pk").values().filter(pk__gt=rows[-1][model._meta.pk.attname])


def _add_store(archive: tarfile.TarFile, digests: set[str]) -> None:
    with store.opened(store.url_of()) as (filesystem, root):
        for folder in (*(f"sha256/{digest}" for digest in digests), "buckets", "staging"):
            for path in filesystem.find(f"{root}/{folder}"):
                name = path.removeprefix(f"{root}/")
                if not name.startswith(f"staging/{UPLOADS_BUCKET}/"):
                    with filesystem.open(path, "rb") as content:
                        _add(archive, f"store/{name}", content)
    saved = {name.split("/")[2] for name in archive.getnames() if name.startswith("store/sha256/")}
    if missing := digests - saved - {artifacts.EMPTY}:
        raise invalid(f"The store lacks the artifact {min(missing)}: check ROOST_ARTIFACTS.")


def restore(file: Path) -> None:
    """The rows go in last and together, so a restore that fails can be run again."""
    with _explained(file), tarfile.open(file, "r:*") as archive:
        members = _sound_members(archive)
        migrations = [
            (app, name) for app, name in json.load(_read(archive, "manifest.json"))["migrations"]
        ]
        tables = _prepare_database(migrations)
        store.prepare()
        _restore_store(archive, [m for m in members if m.name.startswith("store/")])
        with transaction.atomic():
            for model in tables.values():
                model.objects.all().delete()  # What migrations put there.
            for label in tables.keys() - _ALIVE:
                _load(tables[label], _read(archive, f"tables/{label}"))
            for digest in _in_use(tables):
                artifacts.obtain(digest)
            tables["endpoints.worker"].objects.all().delete()  # With their replicas.
            with connection.cursor() as cursor:
                for line in connection.ops.sequence_reset_sql(no_style(), list(tables.values())):
                    cursor.execute(line)
        if any(member.name == "token" for member in members):
            write_private(settings.HOME.token, _read(archive, "token").read())
    install.migrate(new_admin_key=False)


def _sound_members(archive: tarfile.TarFile) -> list[tarfile.TarInfo]:
    """Before anything is written. A small compressed file can stand for more than a disk holds."""
    artifacts.scratch_root().mkdir(parents=True, exist_ok=True)
    members, room = [], shutil.disk_usage(artifacts.scratch_root()).free
    for member in archive:
        name = member.name
        is_note = not name.startswith(("store/", "tables/"))
        if not member.isreg() or ".." in name.split("/") or "::" in name:  # fsspec chains by that.
            raise ValueError(f"it holds {name[:200]!r}, which is not a plain file within it")
        if is_note and member.size > MAX_NOTE_BYTES:
            raise ValueError(f"{name[:200]!r} is over {MAX_NOTE_BYTES >> 20} MB")
        if store.is_local() or name.startswith("store/sha256/"):
            room -= member.size
        if room < 0:
            raise invalid(f"The backup holds more than fits in {artifacts.scratch_root().parent}.")
        members.append(member)
    # tarfile takes a file that is cut between two members for one that has ended.
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it ends too soon")
    return members


def _read(archive: tarfile.TarFile, name: str | tarfile.TarInfo) -> IO[bytes]:
    if (content := archive.extractfile(name)) is None:
        raise KeyError(name)
    return content


def _prepare_database(migrations: list[Migration]) -> dict[str, Any]:
    executor = MigrationExecutor(connection)
    if unknown := set(migrations) - set(executor.loader.graph.nodes):
        raise invalid(f"The backup is from a later Roost, which has {min(unknown)[1]}: upgrade.")
    applied = sorted(executor.loader.applied_migrations)
    if applied and (
        not set(applied) <= set(migrations) or _tables(applied)["endpoints.key"].objects.exists()
    ):
        raise invalid("The database is in use. Restore into a new home, or an empty database.")
    lacking, everything = set(migrations) - set(applied), executor.loader.graph.leaf_nodes()
    plan = [
        step
        for step in executor.migration_plan(everything)
        if (step[0].app_label, step[0].name) in lacking
    ]
    executor.migrate(everything, plan)
    return _tables(migrations)


def _restore_store(archive: tarfile.TarFile, members: list[tarfile.TarInfo]) -> None:
    with artifacts.scratch("restore") as scratch:
        (scratch / artifacts.EMPTY).mkdir()
        for member in members:
            _, kind, *parts = PurePosixPath(member.name).parts
            url = str(scratch.joinpath(*parts)) if kind == "sha256" else store.url_of(kind, *parts)
            with store.opened(url) as (filesystem, path):
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
                with filesystem.open(path, "wb") as copy:
                    shutil.copyfileobj(_read(archive, member), copy)
        for folder in list(scratch.iterdir()):
            if artifacts.seal(folder) != folder.name:
                raise ValueError(f"the artifact {folder.name} is damaged")
            artifacts.publish(folder, folder.name)
            artifacts.admit(folder, folder.name)


def _load(model: Any, lines: IO[bytes]) -> None:
    fields = {field.attname: field for field in model._meta.concrete_fields}
    for field in fields.values():
        field.auto_now = field.auto_now_add = False  # They are a migration's copies.
    while rows := [json.loads(line) for line in islice(lines, ROWS_AT_ONCE)]:
        model.objects.bulk_create(
            model(**{name: fields[name].to_python(value) for name, value in row.items()})
            for row in rows
        )
