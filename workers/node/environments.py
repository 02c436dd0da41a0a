"""The Python environments that models run in: the worker's own if it fits, else one built by uv."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from msgspec import Struct, json
from uv import find_uv_bin

import workers
from workers.errors import Unservable
from workers.node import needs
from workers.node.children import OWN_PYTHON, Python

BUILD_TIMEOUT_S = 1800
OWN_VERSION = "{}.{}".format(*sys.version_info)
PYTHON_VERSIONS = ("3.11", "3.12", "3.13")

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
        return _python_in(environment.folder)
    met = all(needs.is_met(line, own_libraries()) for line in environment.requirements)
    return OWN_PYTHON if met and environment.python == OWN_VERSION else None


def rebuild(environment: Environment, artifact: Path) -> Python:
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
    return (folder / "built.json").exists() and (folder / "bin/python").exists()


def _python_in(folder: Path) -> Python:
    # The replica's code alone, and not the worker's libraries that may lie beside it.
    code = Path(settings.SOCKETS, "code")
    code.mkdir(exist_ok=True)
    if not (code / "workers").exists():
        draft = code / f"workers-{os.urandom(4).hex()}"
        draft.symlink_to(Path(workers.__file__).parent)
        draft.replace(code / "workers")
    return Python(str(folder / "bin/python"), code_path=str(code))


def _build(asked: Environment, artifact: Path) -> Environment:
    """Returns exactly what was installed, which then names the same folder."""
    folder = asked.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_built(folder):
            try:
                _install(asked, folder.resolve(), artifact)
            except BaseException:
                shutil.rmtree(folder.resolve(), ignore_errors=True)
                raise
        exact = json.decode((folder / "built.json").read_bytes(), type=Environment)
        if not os.path.lexists(exact.folder):
            exact.folder.symlink_to(folder.name)
        return exact


def _install(asked: Environment, folder: Path, artifact: Path) -> None:
    def uv(*arguments: str, lines: list[str] | None = None) -> str:
        try:
            done = subprocess.run(
                [find_uv_bin(), "--no-config", "--color=never", *arguments],
                input="\n".join(lines or []),
                capture_output=True,
                text=True,
                cwd=artifact,
                env={k: v for k, v in os.environ.items() if not k.startswith("ROOST_")},
                timeout=BUILD_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise _NotBuilt(f"it took more than {BUILD_TIMEOUT_S} s") from None
        if done.returncode:
            raise _NotBuilt(done.stderr.strip()[-1500:])
        return done.stdout

    python = sys.executable if asked.python == OWN_VERSION else asked.python
    shutil.rmtree(folder, ignore_errors=True)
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
    (folder / "built.json").write_bytes(json.encode(Environment(asked.python, (*options, *pins))))


def _is_the_models(pin: str) -> bool:
    name = pin.partition("==")[0]
    return name in ("numpy", "protobuf") or name not in _REPLICA_NEEDS
