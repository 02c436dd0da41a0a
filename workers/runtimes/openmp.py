"""OpenMP, which LightGBM's wheels take from the system, where no environment can supply it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from workers.errors import Unservable


@contextmanager
def needed() -> Iterator[None]:
    """Around an import that may fail for want of it."""
    try:
        yield
    except OSError as error:
        if not re.search(r"libg?omp\.", str(error)):
            raise
        raise Unservable(
            "The model needs the OpenMP library, which its worker lacks: install libgomp1 on "
            "Debian or Ubuntu, libgomp on Fedora, or Homebrew's libomp on macOS."
        ) from error
