"""What a model takes: read from it, declared, or shown by examples."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper
from packaging.version import Version
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from tests.support import graphs
from tests.support.models import ask, compiled, load, load_model, people, records, table
from workers.errors import Unservable

pytestmark = pytest.mark.filterwarnings("ignore")


def test_types_and_categories_are_read_through_wrappers():
    frame, score = people()
    columns = ColumnTransformer(
        [("n", StandardScaler(), ["age"]), ("c", OneHotEncoder(), ["floor", "member", "plan"])]
    )
    model = CalibratedClassifierCV(make_pipeline(columns, LogisticRegression()), cv=2)
    runtime = load_model(model.fit(frame, np.where(score > 0, "yes", "no")))
    assert [(f.name, f.dtype, f.categories) for f in runtime.signature.inputs if not f.unused] == [
        ("age", "float64", None),
        ("floor", "int64", (3, 10, 25)),
        ("member", "bool", (False, True)),
        ("plan", "string", ("basic", "plus", "pro")),
    ]
    assert runtime.signature.classes == ("no", "yes")
    assert ask(runtime, records(frame.drop(columns="city"))) == model.predict(frame).tolist()


def test_a_mixed_row_with_no_names_keeps_each_type():
    rows = np.array([[3, "007"], [4, "7"]], object)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression()).fit(
        rows, [0, 8]
    )
    runtime = load_model(model)
    for served in (runtime, compiled(runtime)):
        assert ask(served, [[3.0, "007"], [4, "7"], [3, "7"]]) == pytest.approx([0, 8, 4])


@pytest.mark.parametrize("marker", [None, np.nan])
def test_null_is_whatever_was_missing_in_training(marker):
    frame = pd.DataFrame({"c": pd.Series(["a", "b", marker], dtype=object)})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression())
    runtime = load_model(model.fit(frame, [0, 1, 50]))
    for served in (runtime, compiled(runtime)):
        assert ask(served, [[None]]) == pytest.approx([50])


def test_text_and_dictionaries_are_instances_by_themselves():
    texts, objects = ["good film", "bad film"], [{"a": 1, "c": "x"}, {"b": 2, "c": "y"}]
    for reader, instances in [(TfidfVectorizer(), texts), (DictVectorizer(), objects)]:
        model = make_pipeline(reader, LogisticRegression()).fit(instances, ["+", "-"])
        assert (
            ask(load_model(model), instances, "predict_proba")
            == model.predict_proba(instances).tolist()
        )


def test_a_column_of_text_beside_numbers():
    frame = pd.DataFrame({"note": ["good film", "bad film"], "stars": [5, np.nan]})
    columns = ColumnTransformer(
        [("t", TfidfVectorizer(), "note"), ("n", SimpleImputer(), ["stars"])]
    )
    model = make_pipeline(columns, LinearRegression()).fit(frame, [1, 2])
    assert ask(load_model(model), records(frame)) == model.predict(frame).tolist()


def hour_and_size(frame):
    return np.column_stack(
        [frame.when.dt.hour, frame.code.str.len(), frame.n.astype(str).str.len()]
    )


@pytest.mark.parametrize("told_by", ["declaration", "csv", "jsonl"])
def test_a_users_code_gets_dates_text_and_integers(tmp_path, told_by):
    when = pd.to_datetime(["2024-03-01 05:00", "2024-03-02 17:30", "2024-03-03 09:00"])
    frame = pd.DataFrame({"when": when, "code": ["007", "12", "1"], "n": [1, 20, 3]})
    model = make_pipeline(FunctionTransformer(hour_and_size), LinearRegression()).fit(
        frame, [1, 5, 2]
    )
    with pytest.raises(Unservable, match="give --examples or --signature"):
        load_model(model)
    instances, file = records(frame.astype({"when": str})), tmp_path / "examples"
    file.write_text(frame.to_csv() if told_by == "csv" else "\n".join(map(json.dumps, instances)))
    declared = {
        "inputs": [{"name": "when", "dtype": "datetime"}, {"name": "code", "dtype": "string"}]
    }
    runtime = load_model(model, **(declared if told_by == "declaration" else {"examples": file}))
    assert ask(runtime, instances) == model.predict(frame).tolist()
    assert "without an offset" in ask(runtime, [instances[0] | {"when": "2024-03-01T05:00+02:00"}])


def test_declaring_names_and_a_default_method():
    model = LogisticRegression().fit([[0, 1], [1, 0]], [0, 1])
    runtime = load_model(model, inputs=[{"name": "a"}, {"name": "b"}], method="predict_proba")
    assert ask(runtime, [{"b": 2, "a": 1}]) == model.predict_proba([[1, 2]]).tolist()
    for declared, message in [
        ({"inputs": [{"name": "a"}]}, "takes 2 columns, and 1 are named"),
        ({"method": "transform"}, "has no transform"),
        ({"rounds": [0, 1]}, "Only a booster"),
    ]:
        with pytest.raises(Unservable, match=message):
            load_model(model, **declared)


def test_a_declared_float32_is_cast_before_the_model_sees_it():
    frame = pd.DataFrame({"x": np.float32([0.96, 0.1, 7])})
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(frame, [1, 2, 3])
    runtime = load_model(model, inputs=[{"name": "x", "dtype": "float32"}])
    assert np.float32(ask(runtime, [[0.96], [0.1], [7]])).tolist() == model.predict(frame).tolist()


def test_a_boosters_rounds_and_missing_value_can_be_declared():
    x, score = table()
    x[::4, 2] = -999
    matrix = xgboost.DMatrix(x, score, missing=-999)
    booster = xgboost.train({}, matrix, 10)
    assert load_model(booster).signature.rounds == (0, 10)
    runtime = load_model(booster, rounds=[2, 6], missing=-999)
    expected = booster.predict(matrix, iteration_range=(2, 6)).tolist()
    for served in (runtime, compiled(runtime)):
        assert np.float32(ask(served, x.tolist())).tolist() == expected
    with pytest.raises(Unservable, match=r"within the model's own, \[0, 10\]"):
        load_model(booster, rounds=[0, 11])


def test_categories_that_xgboost_does_not_hold_whole_must_be_declared():
    names = ["blå", "绿色", "red"]
    frame = pd.DataFrame({"colour": pd.Categorical(names * 20, names)})
    target, declared = [0, 10, 20] * 20, [{"name": "colour", "categories": names}]
    options = {"feature_names": ["colour"], "feature_types": ["c"], "enable_categorical": True}
    by_code = xgboost.train({}, xgboost.DMatrix([[0], [1], [2]] * 20, target, **options), 30)
    by_name = xgboost.XGBRegressor(enable_categorical=True).fit(frame, target)
    cuts_names = Version(xgboost.__version__) < Version("3.4")
    for model in [by_code, by_name][: 1 + cuts_names]:
        with pytest.raises(Unservable, match="no sound list of categories for field 'colour'"):
            load_model(model)
    for runtime in (load_model(model, inputs=declared) for model in (by_code, by_name)):
        for served in (runtime, compiled(runtime)):
            assert [round(ask(served, [[name]])[0]) for name in names] == [0, 10, 20]
            assert "(colour): the model refused it" in ask(served, [["pink"]])


@pytest.mark.parametrize("objective", ["lambdarank", "poisson", "multiclassova", "cross_entropy"])
def test_lightgbms_own_file_with_early_stopping(tmp_path, objective):
    frame, score = people(missing=0.1)
    frame = frame.rename(columns={"age": "age in years"}).astype(
        {"city": "category", "plan": "category"}
    )
    settings = {"objective": objective, "verbose": -1, "num_class": 1 + ("ova" in objective) * 2}
    data = lightgbm.Dataset(frame, score > 0, group=[len(frame)])
    other = lightgbm.Dataset(frame, score > 1.5, group=[len(frame)], reference=data)
    booster = lightgbm.train(
        settings, data, 60, [other], callbacks=[lightgbm.early_stopping(3, verbose=False)]
    )
    booster.save_model(tmp_path / "model.txt")
    runtime = load(tmp_path)
    for served in (runtime, compiled(runtime)):
        np.testing.assert_allclose(ask(served, records(frame)), booster.predict(frame), atol=1e-12)


@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [4, 7]}, {"classlabels_strings": ["a", "b"]}]
)
def test_onnx_with_several_inputs_and_outputs_text_and_a_zipmap(tmp_path, labels):
    ((kind, classes),) = labels.items()
    key = TensorProto.STRING if "strings" in kind else TensorProto.INT64
    share = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    nodes = [
        helper.make_node("ZipMap", ["x"], ["shares"], domain="ai.onnx.ml", **labels),
        helper.make_node("Identity", ["tag"], ["label"]),
        helper.make_node("Identity", ["id"], ["same"]),
    ]
    inputs = [
        ("x", ["n", 2]),
        ("tag", ["n", 1], TensorProto.STRING),
        ("id", ["n"], TensorProto.INT64),
    ]
    outputs = [
        helper.make_value_info("shares", helper.make_sequence_type_proto(share)),
        graphs.tensor("label", None, TensorProto.STRING),
        graphs.tensor("same", None, TensorProto.INT64),
    ]
    graphs.save_graph(tmp_path / "m", nodes, [graphs.tensor(*each) for each in inputs], outputs)
    runtime = load(tmp_path)
    assert runtime.signature.independent_rows
    shares = dict(zip(map(str, classes), [0.25, "NaN"], strict=True))
    expected = {"shares": shares, "label": ["007"], "same": 2**53 + 1}
    instance = {"id": 2**53 + 1, "tag": "007", "x": [0.25, None]}
    assert ask(runtime, [instance, instance | {"id": str(2**53 + 1)}]) == [expected] * 2


def test_onnx_without_its_weights_says_what_is_missing(tmp_path):
    graphs.save_perceptron(tmp_path / "m", (5, 64, 3), save_as_external_data=True, location="w")
    (tmp_path / "w").unlink()
    with pytest.raises(Unservable, match="has weights in other files"):
        load(tmp_path)


def test_onnx_that_needs_a_locale_says_so(tmp_path):
    options = {"case_change_action": "LOWER", "locale": "xx_XX.UTF-8"}
    graphs.save_one_node(tmp_path / "m", "StringNormalizer", ["n"], TensorProto.STRING, **options)
    with pytest.raises(Unservable, match="needs a locale"):
        load(tmp_path)
