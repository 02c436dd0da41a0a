"""The two orders of a batch job's child: cut the input, and run one piece of it."""

import gc
import os
import re
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from workers.batch import rows
from workers.batch.client import Refused, ReplicaClient
from workers.batch.rows import Answers, Chunk
from workers.batch.spec import Batch
from workers.dialects import codec, json_text
from workers.errors import BadRequest, Unservable
from workers.link import CallHead
from workers.orders import Cut, Pieces, Progress, Report, RunPiece
from workers.tensors import Array

MAX_PIECES = 10_000
REQUEST_S = 1.0
"""Requests grow until one takes this long. A row at fault then costs little to find."""

FIRST_ROWS = 64
MAX_EXPLAINED_ROWS = 16
REPORT_S = 0.2
GC_ALLOCATIONS = 500_000
"""A chunk is many small lists with no cycles, and collecting them took half of its time."""

RETRY_WAITS_S = (0.25, 1.0)
"""For a row that a user's server did not answer. If it has died, its replica ends meanwhile."""

MAX_UNANSWERED = 20
"""Rows in a run. Past that the fault is the server's, and not theirs."""

RESULTS, ERRORS = "prediction.results", "prediction.errors"


def _format(name: str) -> Any:
    """A module with `cut`, `read` and `Writer`."""
    return import_module(f"workers.batch.{name}")


def cut(order: Cut) -> Pieces:
    gc.set_threshold(GC_ALLOCATIONS)
    cut_file, batch = _format(order.batch.input_format).cut, order.batch
    try:
        pieces = [
            p for file, uri in order.files for p in cut_file(file, uri, order.piece_bytes, batch)
        ]
    except BadRequest as error:
        raise Unservable(f"{error}.") from None
    if not 0 < len(pieces) <= MAX_PIECES:
        raise Unservable(
            f"The input must make 1 to {MAX_PIECES:,} shards."
            if pieces
            else "The input has no rows."
        )
    for number, piece in enumerate(pieces):
        piece.number, piece.count = number, len(pieces)
    return Pieces(pieces)


def run(order: RunPiece, report: Callable[[Report], None]) -> None:
    gc.set_threshold(GC_ALLOCATIONS)
    os.nice(10)  # Online predictions come first.
    batch, piece, progress = order.batch, order.piece, Progress()
    asker, kind = _Asker(order.address, batch), _format(batch.output_format).Writer
    ending, reported_at = f"-{piece.number:05}-of-{piece.count:05}", time.monotonic()
    paths = Path(order.folder, RESULTS + ending + kind.suffix), Path(order.folder, ERRORS + ending)
    with paths[0].open("wb") as results, paths[1].open("wb") as errors:
        writer = kind(results, batch)
        for chunk in _chunks(order):
            for answers in asker.answer(chunk):
                writer.write(chunk, answers)
                progress.succeeded += len(answers.rows)
                if time.monotonic() - reported_at > REPORT_S:
                    report(progress)
                    reported_at = time.monotonic()
            errors.writelines(_error_lines(chunk))
            progress.failed += len(chunk.faults)
        writer.close()
    for path in paths:
        if not path.stat().st_size:
            path.unlink()
    report(Progress(progress.succeeded, progress.failed, done=True))


def _chunks(order: RunPiece) -> Iterator[Chunk]:
    try:
        yield from _format(order.batch.input_format).read(order.piece, order.batch)
    except BadRequest as error:
        raise Unservable(f"{order.piece.uri}: {error}.") from None


def _error_lines(chunk: Chunk) -> Iterator[bytes]:
    faulty = sorted(chunk.faults)
    for row, label in zip(faulty, chunk.labels(faulty) if faulty else (), strict=True):
        status, problem = chunk.faults[row]
        problem = re.sub(r"^(instances\[0\]|Line \d+)[:,]? ?", "", problem)
        error = {"code": 3 if status < 500 else 13, "message": f"{chunk.where(row)}: {problem}"}
        yield b'%s,"error":%s}\n' % (label, json_text.write(error))


class _Reply(msgspec.Struct):
    predictions: msgspec.Raw
    explanations: msgspec.Raw = msgspec.Raw(b"[]")


class _Asker:
    def __init__(self, address: str, batch: Batch) -> None:
        self._client, self._batch = ReplicaClient(address), batch
        self._parameters = rows.to_json(batch.parameters)
        self._rest = b"" if batch.parameters is None else b',"parameters":' + self._parameters
        self._most = batch.batch_size or (MAX_EXPLAINED_ROWS if batch.explains else 1_000_000)
        self._size = batch.batch_size or min(FIRST_ROWS, self._most)
        method = batch.parameters.get("method") if isinstance(batch.parameters, dict) else None
        outputs = batch.signature.methods.get(str(method or batch.signature.default_method), ())
        self._method, self._unanswered = str(method or ""), 0
        # Arrays are a quicker way for the same answers, where those are plain numbers or labels.
        plain = outputs and all(field.dtype not in ("any", "bytes") for field in outputs)
        self._in_arrays = bool(plain) and not batch.explains

    def answer(self, chunk: Chunk) -> Iterator[Answers]:
        start = 0
        while start < len(chunk.sound):
            stop, started = min(start + self._size, len(chunk.sound)), time.monotonic()
            yield from self._by_halves(chunk, start, stop)
            was_quick = stop - start == self._size and time.monotonic() - started < REQUEST_S / 4
            if was_quick and self._batch.signature.independent_rows:
                self._size = min(self._most, self._size * 4)
            start = stop

    def _by_halves(self, chunk: Chunk, start: int, stop: int) -> Iterator[Answers]:
        try:
            answers = (self._ask_again if stop - start == 1 else self._ask)(chunk, start, stop)
        except Refused as refusal:
            if str(refusal).startswith(("parameters.", '"parameters"')):
                raise Unservable(f"modelParameters will not do. {refusal}.") from None
            if stop - start == 1:
                chunk.faults[chunk.sound[start]] = refusal.status, str(refusal)
            else:
                yield from self._by_halves(chunk, start, (start + stop) // 2)
                yield from self._by_halves(chunk, (start + stop) // 2, stop)
        else:
            self._unanswered = 0
            yield answers

    def _ask_again(self, chunk: Chunk, start: int, stop: int) -> Answers:
        for wait_s in RETRY_WAITS_S:
            try:
                return self._ask(chunk, start, stop)
            except Refused as refusal:
                if refusal.status not in (429, 502, 503):
                    raise
                if self._unanswered >= MAX_UNANSWERED:
                    problem = f"The server answered none of {MAX_UNANSWERED} rows: {refusal}"
                    raise Unservable(problem) from None
            time.sleep(wait_s)
        self._unanswered += 1
        return self._ask(chunk, start, stop)

    def _ask(self, chunk: Chunk, start: int, stop: int) -> Answers:
        some = chunk.sound[start:stop]
        if chunk.matrix is not None and self._in_arrays:
            return Answers(some, self._infer(chunk.matrix[start:stop]))
        # A row that is asked for alone may be at fault, and JSON's reader says best why.
        if len(some) > 1 and not self._batch.explains and (packed := chunk.packed(start, stop)):
            packed.parameters = self._parameters
            _, body = self._client.ask(CallHead("batch.packed"), msgspec.msgpack.encode(packed))
        else:
            head = CallHead("explain" if self._batch.explains else "predict")
            _, body = self._client.ask(
                head, b'{"instances":', chunk.instances(start, stop), self._rest + b"}"
            )
        reply = msgspec.json.decode(body, type=_Reply)
        listed = bytes(reply.predictions)
        if not listed.startswith(b"[") or len(predictions := rows.split(listed)) != len(some):
            raise Refused(500, "The model did not give one prediction for each instance")
        return Answers(some, predictions, rows.split(bytes(reply.explanations)))

    def _infer(self, matrix: Array) -> dict[str, Array]:
        tensor = {
            "name": "",
            "datatype": codec.wire_type(matrix.dtype).open_inference,
            "shape": matrix.shape,
        }
        tensor["parameters"] = {"binary_data_size": matrix.nbytes}
        text = json_text.write(
            {"inputs": [tensor], "parameters": {"binary_data_output": True, "method": self._method}}
        )
        head, body = self._client.ask(
            CallHead("oip.infer", json_bytes=str(len(text))), text, matrix.data.cast("B")
        )
        end, found = int(head.rpartition(b" ")[2]), {}
        for output in json_text.parse(body[:end])["outputs"]:
            content = memoryview(body)[
                end : (end := end + output["parameters"]["binary_data_size"])
            ]
            found[output["name"]] = codec.from_bytes(
                content, codec.BY_OPEN_INFERENCE[output["datatype"]], ""
            ).reshape(output["shape"])
        return found
