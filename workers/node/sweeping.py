"""Frees a worker's disk of what nothing needs any more."""

import hashlib
import logging
import re
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from msgspec import convert

from endpoints.background import Routine
from endpoints.models import Version
from endpoints.services import garbage, keys
from workers.node import downloads, environments
from workers.node.environments import Environment

logger = logging.getLogger(__name__)

UNUSED_FOR = timedelta(days=7)
"""It covers the imports and jobs that use an environment which no version records."""

CLAIM_LIFE = timedelta(days=180)
"""An installation that has not run for so long is taken to be gone."""


class Sweeper(Routine):
    period_s = 30.0

    def tick(self) -> None:
        garbage.sweep_host()
        try:
            sweep_environments()
            downloads.sweep()
        except OSError as error:
            logger.warning("The environments cannot be tidied: %s", error)


def sweep_environments() -> None:
    """Delete those that no version records, and that have not been used lately.

    Installations may share the folder, and one cannot read another's database. So each keeps a
    claim there, a file that lists what its versions need, which holds while it is stopped.
    """
    root = Path(settings.ENVIRONMENTS)
    folders = [
        lock.with_suffix("")
        for lock in root.glob("*.lock")
        if re.fullmatch("[0-9a-f]{24}", lock.stem) and lock.with_suffix("").is_dir()
    ]
    if not folders:
        return
    _renew_claim(root)
    claimed = _claimed(root)
    for folder in folders:
        if folder.is_symlink():
            continue
        if folder in claimed or not (folder / environments.USED).exists():
            environments.mark_used(folder)
            continue
        with suppress(BlockingIOError), environments.locked(folder, wait=False):
            if _age(folder / environments.USED) > UNUSED_FOR:
                environments.remove(folder)


def _renew_claim(root: Path) -> None:
    # Containers may all have the same home, and a restored backup has the same secret.
    installation = hashlib.sha256(f"{settings.HOME.root} {keys.signing_secret()}".encode())
    claim = root / f"{installation.hexdigest()[:24]}.claim"
    recorded = Version.objects.exclude(environment={}).values_list("environment", flat=True)
    names = {convert(each, Environment).folder.name for each in recorded.distinct()}
    with environments.locked(root / "claims"):
        claim.write_text("\n".join(sorted(names)))


def _claimed(root: Path) -> set[Path]:
    names = []
    with environments.locked(root / "claims"):
        for claim in root.glob("*.claim"):
            if _age(claim) > CLAIM_LIFE:
                claim.unlink()
            else:
                names += claim.read_text().split()
    return {(root / name).resolve() for name in names}


def _age(file: Path) -> timedelta:
    return timedelta(seconds=time.time() - file.stat().st_mtime)
