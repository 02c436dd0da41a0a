"""`python pandas_batch.py COMMAND ...`: the peer of a batch job, its input, and a comparison."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.libraries import is_mixed, load

ROWS_AT_ONCE = 16_384
"""Quicker than all at once, since a model's own arrays then stay in the cache."""


def _read(path):
    readers = {
        ".csv": partial(pd.read_csv, engine="pyarrow"),
        ".jsonl": partial(pd.read_json, lines=True, engine="pyarrow"),
    }
    return readers.get(Path(path).suffix, pd.read_parquet)(path)


def _write(frame, path):
    writers = {
        ".csv": partial(frame.to_csv, index=False),
        ".jsonl": partial(frame.to_json, orient="records", lines=True),
    }
    writers.get(Path(path).suffix, frame.to_parquet)(path)


def make(sample, rows, path):
    """Rows near those of the sample, each different, in pyarrow's usual row groups."""
    sample, random = pd.read_pickle(sample), np.random.default_rng(0)
    chosen, numbers = random.integers(len(sample), size=int(rows)), sample.select_dtypes("number")
    values = numbers.to_numpy()[chosen]
    values += random.standard_normal(values.shape, np.float32) * (numbers.std().to_numpy() / 10)
    frame = pd.DataFrame(values.round(6), columns=numbers.columns, copy=False)
    texts = sample.drop(columns=numbers.columns).iloc[chosen].reset_index(drop=True)
    _write(pd.concat([frame, texts], axis=1).reset_index(names="id"), path)


def _scores(model_path, source):
    """On every core, where the library can use them."""
    model, frame = load(path := Path(model_path), os.cpu_count()), _read(source)
    keys = frame.pop("id")
    if not is_mixed(path):
        frame = frame.to_numpy(None if path.suffix == ".joblib" else np.float32)
    parts = (frame[at : at + ROWS_AT_ONCE] for at in range(0, len(frame), ROWS_AT_ONCE))
    return keys, np.concatenate([model(part) for part in parts])


def label(model_path, source, output):
    keys, scores = _scores(model_path, source)
    _write(pd.DataFrame({"key": keys, "prediction": scores.argmax(axis=1)}), output)


def score(model_path, source, output):
    keys, scores = _scores(model_path, source)
    _write(pd.DataFrame(scores).add_prefix("score").assign(key=keys), output)


def compare(folder, expected):
    same = Path(expected).suffix  # Vertex's files of JSON Lines have none.
    files = [file.rename(f"{file}{same}") for file in sorted(Path(folder).iterdir())]
    found, expected = pd.concat(map(_read, files)), _read(expected)
    np.testing.assert_array_equal(found["key"], expected.pop("key"))
    predictions = found["prediction"].tolist()
    if isinstance(predictions[0], str):  # A predictor's.
        predictions = json.loads(f"[{','.join(predictions)}]")
    np.testing.assert_allclose(np.reshape(predictions, expected.shape), expected, 0, 1e-5)


globals()[sys.argv[1]](*sys.argv[2:])
