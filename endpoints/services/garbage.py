"""Deletes the files that no version, import or job needs any more."""

import shutil
import time
from contextlib import suppress

from endpoints import artifacts, staging, store
from endpoints.models import Artifact
from endpoints.services import batches, imports, revisions

OWNERLESS_FOR_S = 24 * 3600
"""A scratch folder that is not an import's or a job's is left this long."""


def collect() -> None:
    """From the store: artifacts that no version has, and uploads that nobody came back for."""
    unused = Artifact.objects.filter(versions=None, plan_of=None)
    for digest in list(unused.values_list("pk", flat=True)):
        store.prepare()  # If it does not answer, learn that before holding up every change.
        with revisions.change():
            if imports.pending().exists():  # It may have just published the same content.
                break
            if unused.filter(pk=digest).delete()[0]:
                artifacts.evict(digest)
    in_use = [uri for operation in imports.pending() for uri in imports.sources_of(operation)]
    for job in batches.active():
        in_use += [job.output_directory, *job.request["inputConfig"]["gcsSource"]["uris"]]
    staging.discard_abandoned_uploads(in_use)


def sweep_host() -> None:
    """From this host: what work that died left behind, and copies of deleted artifacts."""
    # Listed first, so that whatever begins meanwhile is safe.
    folders, copies = list(artifacts.scratch_root().glob("*")), set(artifacts.copies())
    running = set(imports.pending().values_list("operation_id", flat=True))
    if not running:
        for digest in copies - set(Artifact.objects.values_list("pk", flat=True)):
            artifacts.drop_local(digest)
    running |= set(batches.active().values_list("job_id", flat=True))
    for folder in folders:
        owner = folder.name.partition("-")[0]  # An operation's or a job's id, or else a word.
        with suppress(FileNotFoundError):
            is_old = time.time() - folder.stat().st_mtime > OWNERLESS_FOR_S
            if owner not in running and (owner.isdecimal() or is_old):
                shutil.rmtree(folder, ignore_errors=True)
