"""`python pandas_batch.py COMMAND ...`: the peer of a batch job, its input, and a comparison."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd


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
    sample, random = np.load(sample), np.random.default_rng(0)
    values = sample[random.integers(len(sample), size=int(rows))]
    values += random.standard_normal(values.shape, np.float32) * (sample.std(axis=0) / 10)
    frame = pd.DataFrame(values, columns=[f"f{at}" for at in range(values.shape[1])], copy=False)
    _write(frame.round(6).reset_index(names="id"), path)


def predict(model_path, source, output):
    """On every core, where the library can use them."""
    if model_path.endswith(".ubj"):
        import xgboost

        (model := xgboost.XGBClassifier()).load_model(model_path)
    else:
        import joblib

        (model := joblib.load(model_path)).n_jobs = -1
    frame = _read(source)
    keys = frame.pop("id")
    _write(pd.DataFrame({"key": keys, "prediction": model.predict(frame.to_numpy())}), output)


def compare(folder, expected):
    same = Path(expected).suffix  # Vertex's files of JSON Lines have none.
    files = [file.rename(f"{file}{same}") for file in sorted(Path(folder).iterdir())]
    found = pd.concat(map(_read, files), ignore_index=True)
    pd.testing.assert_frame_equal(found, _read(expected), check_dtype=False)


globals()[sys.argv[1]](*sys.argv[2:])
