import json
import subprocess

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.support.environments import environment_with
from tests.support.models import ask, dump, load_model, people, records
from tests.support.waiting import eventually
from workers.errors import Unservable
from workers.replica import gate
from workers.replica.examples import read_examples
from workers.signature import Declaration, DeclaredField, Field, Signature

FRAME, SCORE = people(rows=60)
COLUMNS = ColumnTransformer([("n", StandardScaler(), ["age"]), ("c", OneHotEncoder(), ["city"])])
MODEL = make_pipeline(COLUMNS, LogisticRegression()).fit(FRAME, np.where(SCORE > 0, "01", "02"))
LABELS, SHARES = MODEL.predict(FRAME), MODEL.predict_proba(FRAME)


def check(tmp_path, content, model=MODEL):
    (file := tmp_path / "examples").write_text(content)
    runtime = load_model(model, examples=file)
    gate.check(runtime, runtime.examples)
    return runtime


def lines(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize("right", [True, False])
@pytest.mark.parametrize(
    "write",
    [
        lambda labels, shares: FRAME.assign(target=1, Expected=labels).to_csv(),
        lambda labels, shares: FRAME.assign(
            expected_0=shares[:, 0].round(4), expected_1=shares[:, 1].round(4)
        ).to_csv(sep=";", decimal=","),
        lambda labels, shares: lines(records(FRAME.assign(prediction=labels))),
        lambda labels, shares: lines(
            {"instance": [*r.values()], "expected": s}
            for r, s in zip(records(FRAME), shares.tolist(), strict=True)
        ),
        lambda labels, shares: json.dumps(
            {"instances": records(FRAME), "predictions": list(labels)}
        ),
    ],
    ids=["csv", "rounded shares", "records", "pairs", "a request"],
)
def test_expected_answers_are_held_to(tmp_path, write, right):
    if right:
        assert len(check(tmp_path, write(LABELS, SHARES)).examples.expected) == 60
        return
    labels, shares = LABELS.copy(), SHARES.copy()
    labels[7], shares[7] = ("01" if labels[7] == "02" else "02"), shares[7] + 0.001
    with pytest.raises(Unservable, match=r"1 of 60 examples are not reproduced \(row 7: expected"):
        check(tmp_path, write(labels, shares))


def test_a_header_names_the_columns_of_a_model_that_has_none(tmp_path):
    model = LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 100, 1])
    runtime = check(tmp_path, "a,b,expected\n1,2,102\n", model)
    assert ask(runtime, [{"b": 2.5, "a": 1}]) == pytest.approx([102.5])


@pytest.mark.parametrize("content", ["a,b\n1,2\n", '{"a": 1, "b": 2}'])
def test_a_declared_type_overrules_the_one_that_the_examples_suggest(tmp_path, content):
    (file := tmp_path / "examples").write_text(content)
    shown = Signature(interface="", layout="columns", inputs=(), named=False, methods={})
    declaration = Declaration((DeclaredField("a", "any"), DeclaredField("b")))
    signature, _ = read_examples(file, shown, declaration)
    assert signature.inputs == (Field("a", "any"), Field("b", "int64"))


def test_a_deploy_is_gated_by_examples_in_parquet(roost, tmp_path):
    good, bad = tmp_path / "good.parquet", tmp_path / "bad.csv"
    FRAME.assign(expected=LABELS).to_json(tmp_path / "rows", orient="records")
    script = "from pandas import *; read_json('rows', dtype={'city': 'category', 'expected': str})"
    python = environment_with(tmp_path / "env", "pandas", "pyarrow")
    subprocess.run([python, "-c", f"{script}.to_parquet('good.parquet')"], cwd=tmp_path, check=True)
    FRAME.assign(expected="01").to_csv(bad)
    deploy = "deploy", dump(MODEL, tmp_path / "model.joblib"), "--endpoint", "gated", "--examples"
    done = roost.run(*deploy, good)
    assert "It answered 60 examples, all as expected." in done.stdout, done.stderr
    eventually(lambda: all(roost.replicas("gated", "memoryMb")))
    before = roost.call("GET", "endpoints/gated")
    first_wrong = list(LABELS).index("02")
    assert f"row {first_wrong}: expected '01', got '02'" in roost.run(*deploy, bad).stderr
    assert roost.call("GET", "endpoints/gated") == before

    headers = {"Content-Type": "text/csv", "Accept": "text/csv", "X-Roost-Method": "predict_proba"}
    reply = roost.http.post("endpoints/gated:rawPredict", content=FRAME.to_csv(), headers=headers)
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    np.testing.assert_allclose(np.loadtxt(reply.text.splitlines(), delimiter=","), SHARES)
