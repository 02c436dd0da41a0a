import pickle

import numpy as np
import pytest
import xgboost
from onnx import TensorProto, helper
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests.support import graphs
from tests.support.models import dump, load, table
from workers.errors import Unservable

X, SCORE = table()


def answers(runtime, method="predict"):
    return runtime.run(method, {"float64": X})["output"]


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1), ("bz2", 1), ("xz", 1), ("lzma", 1)])
def test_a_joblib_file_is_known_by_its_content(tmp_path, compress):
    model = Ridge().fit(X, SCORE)
    dump(model, tmp_path / "weights.onnx", compress=compress)
    assert answers(load(tmp_path)).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(tmp_path, protocol):
    (tmp_path / "model").write_bytes(pickle.dumps(Ridge().fit(X, SCORE), protocol))
    assert load(tmp_path).signature.interface == "sklearn.Ridge"


@pytest.mark.parametrize("form", ["json", "ubj", "pickle"])
@pytest.mark.parametrize("bare", [True, False])
def test_xgboost_answers_by_the_interface_that_saved_it(tmp_path, form, bare):
    model = xgboost.XGBClassifier(n_estimators=5).fit(X, SCORE > 0)
    saved = model.get_booster() if bare else model
    path = tmp_path / f"model.{form}"
    dump(saved, path) if form == "pickle" else saved.save_model(path)
    path.rename(tmp_path / "model.bst")
    expected = model.predict_proba(X)[:, 1] if bare else model.predict(X)
    assert answers(load(tmp_path)).tolist() == expected.tolist()


def test_a_pickled_thread_count_is_capped(tmp_path):
    dump(make_pipeline(RandomForestRegressor(2, n_jobs=-1)).fit(X, SCORE), tmp_path / "m")
    assert load(tmp_path).model[0].n_jobs == 1


@pytest.mark.parametrize(("function", "independent"), [(np.tanh, True), (np.sort, False)])
def test_only_elementwise_functions_are_trusted_with_merged_rows(tmp_path, function, independent):
    dump(make_pipeline(FunctionTransformer(function), Ridge()).fit(X, SCORE), tmp_path / "m")
    assert load(tmp_path).signature.independent_rows is independent


@pytest.mark.parametrize(("axis", "independent"), [(1, True), (0, False)])
def test_a_graph_that_mixes_rows_is_found_out(tmp_path, axis, independent):
    graphs.save_one_node(tmp_path / "m", "Softmax", ["n", 3], axis=axis)
    assert load(tmp_path).signature.independent_rows is independent


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_size_takes_any_number_of_rows(tmp_path, batch):
    graphs.save_one_node(tmp_path / "m", "Neg", [batch, 5], TensorProto.DOUBLE)
    assert load(tmp_path).run("predict", {"x": X[:7]})["y"].tolist() == (-X[:7]).tolist()


def test_a_fixed_batch_that_mixes_rows_is_not_padded(tmp_path):
    graphs.save_one_node(tmp_path / "m", "Softmax", [4, 5], TensorProto.DOUBLE, axis=0)
    with pytest.raises(ValueError, match="exactly 4 rows"):
        load(tmp_path).run("predict", {"x": X[:7]})


def test_an_output_with_no_row_axis_is_refused(tmp_path):
    node = helper.make_node("ReduceSum", ["x"], ["y"])
    ends = [graphs.tensor("x", ["n", 2])], [graphs.tensor("y", None)]
    graphs.save_graph(tmp_path / "m", [node], *ends)
    with pytest.raises(Unservable, match="one answer for each row"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "m is not a model that Roost can read"),
        (b"a,b\n1,2\n", "m is not a model that Roost can read"),
        (pickle.dumps(Ridge().fit(X, SCORE))[:150], "m looks like a pickle but does not load"),
        (b'{"learner": {"attributes"', "m looks like an XGBoost model but does not load"),
        (b"\x08\x08\x12\x7f", "m looks like an ONNX model but does not load"),
        (pickle.dumps({"model": 1}), "holds a dict, which cannot predict"),
        (pickle.dumps(Ridge()), "not fitted"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_sentence(tmp_path, content, message):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(Unservable, match=message) as raised:
        load(tmp_path)
    assert "\n" not in str(raised.value)


def test_a_folder_of_several_models_needs_one_named_model(tmp_path):
    for name in ("a.pkl", "b.pkl"):
        dump(Ridge().fit(X, SCORE), tmp_path / name)
    with pytest.raises(Unservable, match=r"several models \(a.pkl, b.pkl\)"):
        load(tmp_path)
    dump(RandomForestRegressor(1).fit(X, SCORE), tmp_path / "model.pkl")
    assert load(tmp_path).signature.interface == "sklearn.RandomForestRegressor"


def test_a_missing_openmp_library_is_named_with_its_package(tmp_path, monkeypatch):
    (tmp_path / "native.py").write_text("import ctypes; ctypes.CDLL('libgomp.so.0.absent')")
    (folder := tmp_path / "model").mkdir()
    (folder / "model.pkl").write_bytes(b"\x80\x02cnative\nModel\n)R.")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Unservable, match="install libgomp1 on Debian"):
        load(folder)
