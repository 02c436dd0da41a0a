"""From a file to answers, through every process."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsRegressor

from endpoints import artifacts
from endpoints.errors import ApiError
from tests.support import graphs
from tests.support.models import classes_of, dump, save_toy, table
from tests.support.waiting import eventually
from workers.node.importing import import_artifact


def describe(roost, version):
    return roost.call("GET", f"{roost.url}/v1/{version}")


def test_a_forest_is_compiled_and_takes_missing_values(roost, tmp_path):
    x, score = table(missing=0.1)
    model = RandomForestClassifier(20).fit(x, classes_of(score, 3))
    version = roost.upload(dump(model, tmp_path / "forest.joblib"))
    assert describe(roost, version)["compiled"]
    endpoint = roost.serve(version)
    rows = np.where(np.isnan(x), None, x).tolist()
    assert roost.predict(endpoint, rows) == model.predict(x).tolist()
    assert roost.predict(endpoint, rows, "predict_proba") == model.predict_proba(x).tolist()


def test_xgboost_with_named_columns(roost, tmp_path):
    x, score = table(width=2)
    frame = pd.DataFrame(x, columns=["age", "height"])
    model = xgboost.XGBRegressor(n_estimators=20).fit(frame, score)
    model.save_model(tmp_path / "model.json")
    endpoint = roost.serve(roost.upload(tmp_path))
    for instances in (x.tolist(), frame[["height", "age"]].to_dict("records")):
        assert (
            np.float32(roost.predict(endpoint, instances)).tolist() == model.predict(frame).tolist()
        )


def test_onnx_with_its_weights_in_another_file(roost, tmp_path):
    import onnxruntime

    path = graphs.save_perceptron(tmp_path / "net.onnx", (5, 64, 3), save_as_external_data=True)
    assert len(list(tmp_path.iterdir())) == 2
    x, _ = table()
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x.astype("f4")})
    found = roost.predict(roost.serve(roost.upload(tmp_path)), x.tolist())
    assert np.float32(found).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (KNeighborsRegressor(), "There is no plan for sklearn.KNeighborsRegressor."),
        (SGDClassifier("modified_huber"), "predict_proba differed from the library's"),
    ],
)
def test_the_library_serves_what_has_no_true_plan(roost, tmp_path, model, reason):
    x, score = table()
    version = roost.upload(dump(model.fit(x, (score > 0) * 1), tmp_path / "model"))
    found = describe(roost, version)
    assert not found["compiled"]
    assert reason in found["noPlanReason"]
    assert roost.predict(roost.serve(version), x.tolist()) == model.predict(x).tolist()


def test_a_model_that_cannot_predict_fails_with_its_traceback(roost, tmp_path):
    operation = roost.wait(roost.start_upload(save_toy(tmp_path, always_raises=True)))
    cause, _, traceback = operation["error"]["message"].partition("\n")
    assert "fails on a made-up row (KeyError: 'a variable is missing')" in cause
    assert "toys.py" in traceback
    model = operation["name"].partition("/operations")[0]
    assert roost.http.get(f"{roost.url}/v1/{model}").status_code == 404


def test_a_source_that_is_not_there(roost, tmp_path):
    error = roost.wait(roost.start_upload(tmp_path / "absent"))["error"]
    assert error == {"code": 3, "message": f"{tmp_path.as_uri()}/absent does not exist."}


def test_a_model_of_data_alone_runs_no_module_that_lies_beside_it(roost, tmp_path):
    xgboost.XGBRegressor(n_estimators=1).fit(*table()).save_model(tmp_path / "model.json")
    optional = "pyarrow", "polars", "graphviz"  # Libraries try to import these.
    for name in optional:
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    roost.upload(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("uri", ["hf://owner/name/model.pkl", "hf://owner/name@main/folder"])
def test_a_part_of_a_repository_needs_as_much_trust_as_the_whole(uri, tmp_path, monkeypatch):
    def fetch(_, folder):
        save_toy(folder)
        (folder / "requirements.txt").write_text("./setup")

    monkeypatch.setattr(artifacts, "fetch", fetch)
    with pytest.raises(ApiError, match="--trust-remote-code"):
        import_artifact({"artifact_uri": uri}, tmp_path, None)
    assert not (tmp_path / "artifact/requirements.txt").exists()


def test_an_import_that_a_worker_died_on_is_done_again(own_roost, tmp_path):
    operation = own_roost.start_upload(save_toy(tmp_path / "toy", load_s=1))
    child = eventually(lambda: own_roost.find_process("workers.replica"))
    (left_behind := own_roost.home / "scratch/1/job-0").mkdir(parents=True)
    child.parent().kill()
    assert own_roost.finish(operation)["modelVersionId"] == "1"
    assert not left_behind.exists()
