"""A worker's part in a batch job: cut its input, or run its shards one after another."""

import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from django.conf import settings
from msgspec import convert, to_builtins
from msgspec.structs import replace

from endpoints import artifacts, batch_files
from endpoints.errors import ApiError, Code, invalid
from endpoints.models import BatchJob, DeployedModel, Shard
from endpoints.services import batches
from workers.batch.spec import Batch, Piece, Shaping
from workers.errors import BadRequest, Interrupted, Unservable
from workers.node import environments, launching
from workers.node.children import OWN_PYTHON, Child, spawn
from workers.node.slots import DEFAULT_MEMORY_BYTES, LOAD_TIMEOUT_S
from workers.node.supervisor import Supervisor
from workers.orders import Cut, Failed, Pieces, Progress, Ready, RunPiece
from workers.signature import Signature

LEAST_PIECE_BYTES, MOST_PIECE_BYTES = 16 << 10, 128 << 20
PIECES_FOR_A_CORE = 2
CHECK_S = 0.25

T = TypeVar("T")


class Runner:
    """Runs shards of one job, with one replica of its model that it keeps between them."""

    def __init__(self, job: BatchJob, supervisor: Supervisor) -> None:
        assert job.version is not None
        self._job, self._version, self._supervisor = job, job.version, supervisor
        request = job.request
        self._batch = Batch(
            input_format=request["inputConfig"]["instancesFormat"],
            output_format=request["outputConfig"]["predictionsFormat"],
            shaping=convert(request.get("instanceConfig", {}), Shaping),
            signature=convert(job.version.signature, Signature),
            parameters=request.get("modelParameters"),
            explains=request.get("generateExplanation", False),
            batch_size=request.get("manualBatchTuningParameters", {}).get("batchSize", 0),
        )
        self._changed = threading.Event()
        self._replica: Child | None = None
        self._address = ""
        self._scratch = launching.scratch_of(supervisor.worker.pk) / f"job-{os.urandom(6).hex()}"

    def run(self, shard: Shard) -> None:
        try:
            if shard.piece is None:
                batches.finish(shard, to_builtins(self._cut(shard)))
            else:
                self._run_piece(shard)
                batches.finish(shard)
        except Interrupted:
            batches.release(shard, None)
            raise
        except (BadRequest, Unservable) as error:
            batches.fail(self._job.pk, invalid(str(error)))
        except ApiError as error:
            self.close()
            if error.code is Code.INTERNAL:
                batches.release(shard, error)
            else:
                batches.fail(self._job.pk, error)

    def close(self) -> None:
        if self._replica:
            self._replica.kill()
            Path(self._address).unlink(missing_ok=True)
        self._replica = None
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _cut(self, shard: Shard) -> list[Piece]:
        batch_files.check_destination(self._job.output_directory)
        inputs = batch_files.gather(self._job.request["inputConfig"]["gcsSource"]["uris"])
        urls = {batch_files.obtain(url, self._job.job_id): url for url, _ in inputs}
        files = [(file, name) for file, (_, name) in zip(urls, inputs, strict=True)]
        total_bytes = sum(Path(file).stat().st_size for file in urls)
        core_bytes = max(total_bytes // max(1, batches.count_cores()), LEAST_PIECE_BYTES)
        piece_bytes = min(max(core_bytes // PIECES_FOR_A_CORE, LEAST_PIECE_BYTES), MOST_PIECE_BYTES)
        batch = replace(self._batch, core_bytes=core_bytes)
        child = self._start_child(Cut(batch, files, piece_bytes))
        cut = self._wait(
            child, shard, lambda: child.outcome if isinstance(child.outcome, Pieces) else None
        )
        return [replace(piece, file=urls[piece.file]) for piece in cut.pieces]  # For any host.

    def _run_piece(self, shard: Shard) -> None:
        """Its files have the same names on every try, and appear only once they are whole."""
        if self._replica is None:
            self._start_replica(shard)
        piece = convert(shard.piece, Piece)
        piece.file = batch_files.obtain(piece.file, self._job.job_id)
        with artifacts.scratch(self._job.job_id) as folder:
            child = self._start_child(RunPiece(self._batch, piece, self._address, str(folder)))

            def is_done() -> bool:
                if not isinstance(progress := child.outcome, Progress):
                    return False
                shard.succeeded, shard.failed = progress.succeeded, progress.failed
                return progress.done

            self._wait(child, shard, is_done)
            if not batches.report(shard):
                raise Interrupted
            batch_files.deliver(folder, self._job.output_directory)

    def _start_child(self, order: Cut | RunPiece) -> Child:
        python = OWN_PYTHON
        if self._batch.input_format == "parquet":
            python = environments.choose(["pyarrow"], settings.HOME.root).python
        return Child(order, spawn(python, threads=1), self._changed.set)

    def _start_replica(self, shard: Shard) -> None:
        version, batch = self._version, self._batch
        python = launching.make_ready(version)
        deployed = DeployedModel(  # It is never saved: no endpoint has this replica.
            version=version,
            deployed_model_id=self._job.job_id,
            explanation_spec=self._job.request.get("explanationSpec", {}),
            disable_explanations=not batch.explains,
        )
        order, launch = launching.prepare(
            deployed, "batch", python, 1, self._scratch, self._supervisor.warm_parent
        )
        self._address = order.address
        self._replica = replica = Child(order, launch, self._changed.set)
        deadline = time.monotonic() + LOAD_TIMEOUT_S

        def is_ready() -> bool:
            if time.monotonic() > deadline:
                replica.kill(f"The model did not load in {LOAD_TIMEOUT_S} s.")
            return isinstance(replica.outcome, Ready)

        self._wait(replica, shard, is_ready)
        with suppress(OSError):
            os.setpriority(os.PRIO_PGRP, replica.pid or 0, 10)  # Online predictions come first.

    def _wait(self, child: Child, shard: Shard, result: Callable[[], T | None]) -> T:
        """Until there is a result. Meanwhile it reports progress, and watches the replica."""
        try:
            while True:
                ended = child.ended
                if found := result():
                    return found
                if ended:
                    raise self._failure(child)
                if self._supervisor.stopping.is_set() or not batches.report(shard):
                    raise Interrupted
                if (
                    self._replica
                    and self._replica.memory_bytes(with_children=True) > DEFAULT_MEMORY_BYTES
                ):
                    self._replica.kill("The model's process passed its memory limit.")
                self._changed.wait(CHECK_S)
                self._changed.clear()
        finally:
            if child is not self._replica:
                child.kill()

    def _failure(self, child: Child) -> ApiError:
        """A process that died may do better next time. One that said why will not."""
        if self._replica and self._replica is not child:
            self._changed.wait(CHECK_S)  # For word of how the replica ended, if it did.
            if self._replica.ended:
                return ApiError(Code.INTERNAL, str(self._replica.failure()))
        said_why = isinstance(child.outcome, Failed) and not child.outcome.traceback
        return ApiError(Code.INVALID_ARGUMENT if said_why else Code.INTERNAL, str(child.failure()))
