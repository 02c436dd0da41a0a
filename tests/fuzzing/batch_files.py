"""A batch job's input. However a file is cut into pieces, it has the same rows and faults."""

import json
import tempfile
from functools import partial

from tests.fuzzing import Target
from tests.fuzzing.other_bodies import CSV_FILES, CSV_WORDS
from tests.fuzzing.replicas import SIGNATURES
from workers.batch import csv, jsonl
from workers.batch.spec import Batch, Shaping
from workers.errors import BadRequest


def _rows(reader, path, piece_bytes, batch):
    sound, faulty = [], []
    try:
        for piece in reader.cut(path, "in", piece_bytes, batch):
            for chunk in reader.read(piece, batch):
                instances = json.loads(chunk.instances(0, len(chunk.sound)))
                labels = [json.loads(label + b"}") for label in chunk.labels(chunk.sound)]
                sound += map(ascii, zip(labels, instances, strict=True))
                faulty += [json.loads(label + b"}") for label in chunk.labels(sorted(chunk.faults))]
    except BadRequest:
        return None
    return sound, faulty


def _check(reader, jobs, content):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        for model, shaping in jobs:
            batch = Batch("", "jsonl", shaping, SIGNATURES[model], None, False, 0)
            whole, cut = (_rows(reader, file.name, size, batch) for size in (1 << 20, 1))
            assert whole == cut, f"{model}: {cut} is not {whole}"


_KEYED = "predictor", Shaping(key_field="a")

BATCH_CSV = Target(
    partial(_check, csv, [*((m, Shaping()) for m in ("floats", "mixed", "dated")), _KEYED]),
    CSV_FILES,
    CSV_WORDS,
    findings=[b"a\n\n202\n", b"a,b,c\n1,2,\n3,4,NA\n", b"a,b\n2024-02-29,true\n\xef\xbb\xbf"],
    seeded_runs=100,
)

BATCH_JSONL = Target(
    partial(_check, jsonl, [("floats", Shaping()), _KEYED]),
    [b'[1, 2, NaN]\r\n\n{"a": 1, "b": "\\u00e9"}\nbad\n"a"', b'\xef\xbb\xbf{"a": [1e9], "c": 2}\n'],
    rb'[ ] { } " , : \ud800 NaN 1e999 null'.split(),
    findings=[b"2\0", b"[1]\n\xef\xbb\xbf[2]", b"[" * 600 + b"NaN" + b"]" * 600],
)
