"""The store: the folder or bucket, shared by every host, that holds artifacts and staged files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.conf import settings

_OPTIONS = {
    "s3": {
        "use_listings_cache": False,  # Other hosts write there too.
        "config_kwargs": {"connect_timeout": 3, "read_timeout": 30, "retries": {"max_attempts": 2}},
    }
}


def is_local() -> bool:
    return "://" not in str(settings.ARTIFACTS)


def url_of(*parts: str) -> str:
    return "/".join([str(settings.ARTIFACTS), *parts])


@contextmanager
def opened(url: str) -> Iterator[tuple[Any, str]]:
    """Any URL's file system, and its path there. Whatever fails there is an OSError."""
    import fsspec

    try:
        yield fsspec.core.url_to_fs(url, **_OPTIONS.get(url.partition("://")[0], {}))
    except Exception as error:
        if type(error).__module__.partition(".")[0] in ("aiohttp", "aiobotocore", "botocore"):
            raise OSError(str(error)) from error
        raise


def prepare() -> None:
    if is_local():  # Models and users' rows are no other account's to read.
        Path(url_of()).mkdir(0o700, parents=True, exist_ok=True)
        return
    with opened(url_of()) as (filesystem, root):
        filesystem.makedirs(root, exist_ok=True)


def link(source: str, target: Path | str) -> bool:
    """Give a local file that nothing will write again a second name, which spares a copy.

    False where the file system has no hard links, as some shared folders have not.
    """
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def sync(path: Path | str) -> None:
    """Make a local file, or a folder's list of names, outlast a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
