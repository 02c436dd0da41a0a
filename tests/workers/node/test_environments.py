"""Models from other library versions. These install packages, so they need a package index."""

import json
import shutil
import subprocess
from textwrap import dedent

import numpy as np
import psutil
import pytest
import sklearn
from sklearn.linear_model import Ridge

from tests.support.environments import environment_with
from tests.support.models import dump, table
from tests.support.waiting import eventually

OLD_MODELS = """
    import json, joblib, numpy as np, pandas as pd, xgboost
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    x = np.random.default_rng(0).normal(size=(60, 2))
    y = (x[:, 0] > x[:, 1]) * 1
    frame = pd.DataFrame({"a": x[:, 0], "colour": ["blue", "green", "red"] * 20})
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    forest = make_pipeline(columns, RandomForestClassifier(5)).fit(frame, y)
    neighbours = KNeighborsRegressor().fit(x, y)
    booster = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(x, y), 5)
    wrapper = xgboost.XGBClassifier(n_estimators=5).fit(x, y)
    colours = xgboost.XGBRegressor(enable_categorical=True, tree_method="hist")
    colours.fit(frame[["colour"]].astype("category"), [0, 10, 20] * 20).save_model("colours.json")
    joblib.dump(forest, "forest.joblib")
    joblib.dump(neighbours, "neighbours.joblib", compress=3)
    joblib.dump(wrapper, "wrapper.pkl")
    booster.save_model("model.bst")
    print(json.dumps({
        "forest.joblib": [frame.to_dict("records"), forest.predict(frame).tolist()],
        "neighbours.joblib": [x.tolist(), neighbours.predict(x).tolist()],
        "model.bst": [x.tolist(), booster.predict(xgboost.DMatrix(x)).tolist()],
        "wrapper.pkl": [x.tolist(), wrapper.predict(x).tolist()],
    }))
"""

MLFLOW_MODELS = """
    import mlflow, pandas as pd
    from sklearn.linear_model import LinearRegression

    frame = pd.DataFrame({"a": [0.0, 1, 0], "b": [0.0, 0, 1]})
    signature = mlflow.models.infer_signature(frame)
    model = LinearRegression().fit(frame.to_numpy(), [0, 100, 1])
    mlflow.sklearn.save_model(model, "native", signature=signature, pip_requirements=[])

    class Sum(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return model_input.a * 100 + model_input.b

    mlflow.pyfunc.save_model("pyfunc", python_model=Sum(), signature=signature, pip_requirements=[])
    lines = f"mlflow-skinny=={mlflow.__version__}\\npandas"
    open("pyfunc/requirements.txt", "w").write(lines)
"""


def run(python, script, folder):
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}
    return subprocess.check_output([python, "-c", dedent(script)], cwd=folder, env=quiet)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    pins = "scikit-learn==1.3.2", "xgboost==1.7.6", "numpy<2", "scipy<1.12", "pandas<2.2"
    return folder, json.loads(run(environment_with(folder / "env", *pins), OLD_MODELS, folder))


@pytest.mark.parametrize(
    ("name", "pin", "has_plan"),
    [
        ("forest.joblib", "scikit-learn==1.3.2", True),
        ("neighbours.joblib", "scikit-learn==1.3.2", False),
        ("model.bst", "xgboost==1.7.6", True),
        ("wrapper.pkl", "xgboost==1.7.6", True),
    ],
)
def test_an_old_model_deploys_with_no_flag(roost, old, name, pin, has_plan):
    folder, cases = old
    model = roost.run_json("deploy", folder / name, "--endpoint", name)["model"]
    assert pin in model["environment"]["requirements"]
    assert model["compiled"] is has_plan, model["noPlanReason"]
    instances, expected = cases[name]
    np.testing.assert_allclose(roost.predict(name, instances), expected, rtol=1e-6)


def test_an_old_file_with_no_list_of_categories_needs_one(roost, old, tmp_path):
    deploy = "deploy", old[0] / "colours.json", "--endpoint", "colours"
    assert "no sound list of categories" in roost.run(*deploy).stderr
    declared = {"inputs": [{"name": "colour", "categories": ["blue", "green", "red"]}]}
    (signature := tmp_path / "signature.json").write_text(json.dumps(declared))
    roost.run_json(*deploy, "--signature", signature)
    assert roost.predict("colours", [["red"]]) == pytest.approx([20], abs=0.1)


def test_a_recorded_environment_is_built_again_as_it_was(own_roost, old):
    roost = own_roost  # Whose environments no other test shares.
    folder, cases = old
    endpoint = roost.serve(roost.upload(folder / "neighbours.joblib"))
    shutil.rmtree(roost.home / "environments")
    psutil.Process(roost.deployed_model(endpoint)["replicas"][0]["pid"]).kill()
    instances, expected = cases["neighbours.joblib"]
    eventually(lambda: "building its environment." in roost.logs(endpoint))
    eventually(lambda: roost.ask(endpoint, instances).status_code == 200, 300)
    assert roost.predict(endpoint, instances) == expected


def test_where_none_can_be_built_the_error_names_both_versions(roost, tmp_path):
    file = dump(Ridge().fit(*table()), tmp_path / "model")
    own = sklearn.__version__.encode()
    file.write_bytes(file.read_bytes().replace(own, b"9" + own[1:]))
    cause = roost.wait(roost.start_upload(file))["error"]["message"].splitlines()[0]
    assert (
        f"scikit-learn==9{sklearn.__version__[1:]} (the worker has {sklearn.__version__})" in cause
    )
    assert "save it again" in cause


def test_mlflow_folders(roost, tmp_path):
    packages = "mlflow-skinny", "pandas", "skops", f"scikit-learn=={sklearn.__version__}"
    run(environment_with(tmp_path / "env", *packages), MLFLOW_MODELS, tmp_path)
    for name in ("native", "pyfunc"):
        endpoint = roost.serve(roost.upload(tmp_path / name))
        assert roost.predict(endpoint, [{"b": 2, "a": 1}]) == pytest.approx([102])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("prep", "needs the module prep: deploy a folder"),
        ("__main__", "needs Step, which was defined"),
    ],
)
def test_code_that_was_not_shipped_is_named(roost, tmp_path, module, message):
    (tmp_path / "model.pkl").write_bytes(b"\x80\x02c%s\nStep\n)R." % module.encode())
    assert message in roost.wait(roost.start_upload(tmp_path))["error"]["message"]
