"""Models to deploy."""

import json
import pickle
import shutil
import sys
import tempfile
from importlib import util
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from msgspec import convert

from workers import runtimes
from workers.compiler import parity
from workers.compiler.models import compile_model
from workers.compiler.plan import Plan
from workers.dialects.choosing import dialect_for
from workers.errors import BadRequest
from workers.link import CallHead
from workers.node.survey import survey
from workers.replica.batching import Batcher
from workers.replica.jobs import Failure, Job
from workers.replica.settling import settle_signature
from workers.runtimes.plan import runtime_of
from workers.signature import Declaration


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


def load(folder, examples=None, **declared):
    """A runtime in this process, as an import would leave it."""
    declaration = convert(declared, Declaration)
    found = survey(folder, declaration)
    runtime = runtimes.load(folder, found.source, 1, declaration.predictor)
    runtime.examples, _ = settle_signature(runtime, found.stated, declaration, examples)
    return runtime


def load_model(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        return load(dump(model, Path(folder, "model")).parent, **options)


def gate(runtime, plan):
    compiled = runtime_of(plan, runtime.signature)
    return parity.find_difference(compiled, parity.record(runtime, plan, None))


def compiled(runtime):
    """Its plan, once through the gate and a trip to disk."""
    with tempfile.TemporaryDirectory() as folder:
        compile_model(runtime.model, runtime.signature).save(Path(folder))
        plan = Plan.load(Path(folder))
    assert gate(runtime, plan) is None
    return runtime_of(plan, runtime.signature)


def call(runtime, body, *head):
    """A reply's body, or a failure, by the replica's own path."""
    dialect = dialect_for(runtime.signature, head := CallHead(*head))
    try:
        return Batcher(runtime).run([Job(None, 0, dialect, *dialect.decoder(head)(body))])[0]
    except BadRequest as error:
        return Failure(error.status, str(error))


def ask(runtime, instances, method=""):
    """The predictions, or the message of the refusal."""
    reply = call(runtime, json.dumps({"instances": instances}).encode(), "predict", method)
    return reply.message if isinstance(reply, Failure) else json.loads(reply)["predictions"]


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def people(seed=0, rows=300, missing=0.0):
    """A frame of mixed columns, and a score that depends on each."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(40, 12, rows).round(1).clip(1),
            "city": random.choice(
                ["Oslo", "Zürich", "北京", "007", "NA"], rows, p=[0.4, 0.3, 0.2, 0.07, 0.03]
            ),
            "income": random.lognormal(10, 1, rows).round(2),
            "floor": random.choice([3, 10, 25], rows),
            "member": random.random(rows) < 0.4,
            "plan": random.choice(["basic", "plus", "pro"], rows),
        }
    ).astype({"city": object, "plan": object})
    score = frame.age / 12 + frame.city.map(len) + np.log(frame.income) + frame.member
    score += (frame.floor == 10) * 2 - (frame.plan == "plus") * 1.5
    for name in ("age", "city") if missing else ():
        frame[name] = frame[name].mask(random.random(rows) < missing)
    return frame, score.to_numpy() - score.mean()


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
