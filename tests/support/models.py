"""Models to deploy."""

import pickle
import shutil
import sys
from importlib import util
from pathlib import Path

import joblib
import numpy as np

from workers import runtimes
from workers.replica.inspection import complete_signature


def save_toy(folder, **options):
    folder.mkdir(exist_ok=True)
    source = shutil.copy(Path(__file__).with_name("toys.py"), folder)
    spec = util.spec_from_file_location("toys", source)
    sys.modules["toys"] = toys = util.module_from_spec(spec)
    spec.loader.exec_module(toys)
    (folder / "model.pkl").write_bytes(pickle.dumps(toys.Toy(**options)))
    return folder


def dump(model, path, **options):
    joblib.dump(model, path, **options)
    return path


def load(folder):
    """A runtime in this process, as an import would leave it."""
    runtime = runtimes.load(folder, threads=1)
    runtime.signature = complete_signature(runtime)
    return runtime


def table(seed=0, rows=200, width=5, missing=0.0):
    """Columns of very different scales, with ties, and a score that depends on them."""
    random = np.random.default_rng(seed)
    unit = random.normal(size=(rows, width))
    unit[:, 0] = unit[:, 0].round()
    score = unit @ random.normal(size=width) + unit[:, 0] * unit[:, -1]
    x = unit * np.geomspace(0.01, 100, width) + np.arange(width)
    x[random.random(x.shape) < missing] = np.nan
    return x, score


def classes_of(score, count):
    return np.searchsorted(np.quantile(score, np.linspace(0, 1, count + 1)[1:-1]), score)
