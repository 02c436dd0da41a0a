"""`python pandas_batch.py COMMAND ...`: the peer of a batch job, its input, and a comparison."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def make(sample, rows, path):
    """Rows near those of the sample, each different, in pyarrow's usual row groups."""
    sample, random = np.load(sample), np.random.default_rng(0)
    values = sample[random.integers(len(sample), size=int(rows))]
    values += random.standard_normal(values.shape, np.float32) * (sample.std(axis=0) / 10)
    frame = pd.DataFrame(values, columns=[f"x{at}" for at in range(values.shape[1])], copy=False)
    frame.reset_index(names="id").to_parquet(path)


def predict(model_path, source, output):
    """On every core, where the library can use them."""
    if model_path.endswith(".ubj"):
        import xgboost

        (model := xgboost.XGBClassifier()).load_model(model_path)
    else:
        import joblib

        (model := joblib.load(model_path)).n_jobs = -1
    frame = pd.read_parquet(source)
    keys = frame.pop("id")
    pd.DataFrame({"key": keys, "prediction": model.predict(frame.to_numpy())}).to_parquet(output)


def compare(folder, expected):
    found = pd.concat(map(pd.read_parquet, sorted(Path(folder).iterdir())), ignore_index=True)
    pd.testing.assert_frame_equal(found, pd.read_parquet(expected), check_dtype=False)


globals()[sys.argv[1]](*sys.argv[2:])
