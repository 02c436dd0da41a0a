"""The Python environments that models run in: the worker's own if it fits, else one built by uv.

Each built one is a folder named by the digest of what was asked for. A link beside it, named by the
digest of what was then installed, is how a version finds it again.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from msgspec import Struct, json
from uv import find_uv_bin

import workers
from workers.errors import Unservable
from workers.node import downloads, needs
from workers.node.children import OWN_PYTHON, Python

BUILD_TIMEOUT_S = 1800
OWN_VERSION = "{}.{}".format(*sys.version_info)
PYTHON_VERSIONS = ("3.11", "3.12", "3.13")

USED = "used"
"""A file in each folder, whose time is that of its last use."""

_BUILT = "built.json"
_REPLICA_NEEDS = ("msgspec", "numpy", "orjson", "protobuf", "pysimdjson", "uvloop")


class Environment(Struct, frozen=True):
    """As a version records it: exact, so that no upgrade of Roost changes the model's libraries."""

    python: str
    requirements: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return Path(settings.ENVIRONMENTS, hashlib.sha256(json.encode(self)).hexdigest()[:24])


class Chosen(NamedTuple):
    environment: Environment
    python: Python


class _NotBuilt(Exception):
    pass


@cache
def own_libraries() -> dict[str, str]:
    return {needs.name_of(found): found.version for found in metadata.distributions()}


def choose(requirements: list[str], artifact: Path) -> Chosen:
    """One that meets them, built if need be. A requirement may be a path in the artifact."""
    own = own_libraries()
    if not (unmet := [line for line in requirements if not needs.is_met(line, own)]):
        names = {needs.name_of(r) for r in map(needs.parse, requirements) if r} & own.keys()
        pins = sorted(f"{name}=={own[name]}" for name in names)
        return Chosen(Environment(OWN_VERSION, tuple(pins)), OWN_PYTHON)

    # A release that is old, or very new, may have wheels only for another Python.
    versions = sorted(PYTHON_VERSIONS, key=lambda version: version != OWN_VERSION)
    asked = [Environment(version, tuple(requirements)) for version in versions]
    errors = []
    for environment in sorted(asked, key=lambda each: not _is_built(each.folder)):
        try:
            return Chosen(_build(environment, artifact), _python_in(environment.folder))
        except _NotBuilt as error:
            errors.append(f"With Python {environment.python}: {error}")
    raise Unservable(_explain(unmet, errors))


def find(environment: Environment) -> Python | None:
    """Where a recorded environment is, if it need not be built."""
    if _is_built(environment.folder):
        mark_used(environment.folder)
        return _python_in(environment.folder)
    met = all(needs.is_met(line, own_libraries()) for line in environment.requirements)
    return OWN_PYTHON if met and environment.python == OWN_VERSION else None


def rebuild(environment: Environment, artifact: Path) -> Python:
    """A recorded environment, on a host that lacks it."""
    try:
        _build(environment, artifact)
    except _NotBuilt as error:
        unmet = [r for r in environment.requirements if not needs.is_met(r, own_libraries())]
        raise Unservable(
            _explain(unmet or [f"Python {environment.python}"], [str(error)])
        ) from None
    return _python_in(environment.folder)


def _explain(unmet: list[str], errors: list[str]) -> str:
    def with_own(line: str) -> str:
        own = (requirement := needs.parse(line)) and own_libraries().get(needs.name_of(requirement))
        return f"{line} (the worker has {own})" if own else line

    exact_first = sorted(unmet, key=lambda line: "==" not in line)
    return (
        f"The model needs {', '.join(map(with_own, exact_first[:3]))}, and no such environment "
        "could be built: save it again with the worker's versions, or put a requirements.txt "
        "beside it that installs on Python 3.11 to 3.13.\n\n" + "\n".join(errors)
    )


def _is_built(folder: Path) -> bool:
    return (folder / _BUILT).exists() and (folder / "bin/python").exists()


def _python_in(folder: Path) -> Python:
    # It gets the replica's code by a link, and so not the worker's libraries that lie beside that.
    code = Path(settings.SOCKETS, "code")
    code.mkdir(exist_ok=True)
    if not (code / "workers").exists():
        draft = code / f"workers-{os.urandom(4).hex()}"
        draft.symlink_to(Path(workers.__file__).parent)
        draft.replace(code / "workers")
    return Python(str(folder / "bin/python"), code_path=str(code))


def _build(asked: Environment, artifact: Path) -> Environment:
    """Build it unless that is done. Returns exactly what is installed in it."""
    folder = asked.folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not _is_built(folder):
            remove(folder)
            try:
                with downloads.variables() as variables:
                    _install(asked, folder, artifact, variables)
            except BaseException:
                remove(folder)
                raise
        exact = json.decode((folder / _BUILT).read_bytes(), type=Environment)
        for name in (asked.folder, exact.folder):
            if not os.path.lexists(name):
                name.symlink_to(folder.name)
        mark_used(folder)
        return exact


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Against every other process that shares it. Without `wait` it may raise BlockingIOError."""
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def mark_used(folder: Path) -> None:
    with suppress(OSError):  # It may be another user's, and then so is deleting it.
        (folder / USED).touch()


def remove(folder: Path) -> None:
    """Call it under the lock. Its links go too, since a later build may install other releases."""
    for link in filter(Path.is_symlink, folder.parent.iterdir()):
        if link.resolve() == folder:
            link.unlink()
    (folder / _BUILT).unlink(missing_ok=True)  # First, so that half of one is never taken for it.
    shutil.rmtree(folder, ignore_errors=True)


def _install(asked: Environment, folder: Path, artifact: Path, variables: dict[str, str]) -> None:
    def uv(*arguments: str, lines: list[str] | None = None) -> str:
        try:
            done = subprocess.run(
                [find_uv_bin(), "--no-config", "--color=never", *arguments],
                input="\n".join(lines or []),
                capture_output=True,
                text=True,
                cwd=artifact,
                env=variables,
                timeout=BUILD_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise _NotBuilt(f"it took more than {BUILD_TIMEOUT_S} s") from None
        if done.returncode:
            raise _NotBuilt(done.stderr.strip()[-1500:])
        return done.stdout

    python = sys.executable if asked.python == OWN_VERSION else asked.python
    uv("venv", "--quiet", "--no-project", "--no-python-downloads", "--python", python, str(folder))
    lines = [*map(needs.for_installer, asked.requirements), *_REPLICA_NEEDS]
    # Compiling one of these from source would take many minutes, and most likely fail.
    wheels = [
        f"--only-binary={name}" for name in ("numpy", "pandas", "scikit-learn", "scipy", "xgboost")
    ]
    place = f"--python={folder}"
    uv("pip", "install", "--quiet", place, "--compile-bytecode", *wheels, "-r", "-", lines=lines)
    options = [line for line in asked.requirements if line.startswith("--")]
    pins = [line for line in uv("pip", "freeze", place).splitlines() if _is_the_models(line)]
    (folder / _BUILT).write_bytes(json.encode(Environment(asked.python, (*options, *pins))))


def _is_the_models(pin: str) -> bool:
    """Whether a version records it. What only the replica's own code uses may follow Roost."""
    name = pin.partition("==")[0]
    return name in ("numpy", "protobuf") or name not in _REPLICA_NEEDS
