"""uv's cache of packages, which Roost keeps beside the environments and empties once a week.

uv's usual cache is the user's, and so not Roost's to empty. An environment has its own links to
its files, or copies, and needs the cache only while it is being built.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.conf import settings

LIFE_S = 7 * 24 * 3600
"""From the first download, and not the last, or a busy worker's would grow for ever."""

_BEGUN = "begun"


def _folder() -> Path:
    """Installations that share the environments may be different users'."""
    return Path(settings.ENVIRONMENTS, f"downloads-{os.getuid()}")


@contextmanager
def _held(how: int) -> Iterator[Path]:
    with _folder().with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, how)
        yield _folder()


@contextmanager
def variables() -> Iterator[dict[str, str]]:
    """What to run uv with. The cache stays for as long as the block lasts."""
    passed = {name: value for name, value in os.environ.items() if not name.startswith("ROOST_")}
    if passed.get("UV_CACHE_DIR"):
        yield passed
        return
    passed.pop("UV_LINK_MODE", None)  # Symbolic links would not outlast the cache.
    with _held(fcntl.LOCK_SH) as folder:
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (folder / _BEGUN).touch(exist_ok=False)
        yield passed | {"UV_CACHE_DIR": str(folder / "uv")}


def sweep() -> None:
    """Empty it if it is old, and no build is under way."""
    spent = _folder().with_suffix(".spent")
    with (
        suppress(BlockingIOError, FileNotFoundError),
        _held(fcntl.LOCK_EX | fcntl.LOCK_NB) as folder,
    ):
        shutil.rmtree(spent, ignore_errors=True)  # A worker was killed while it did this.
        if time.time() - (folder / _BEGUN).stat().st_mtime > LIFE_S:
            # Renamed first, since uv would install half of a package as if it were whole.
            shutil.rmtree(folder.rename(spent))
