import pickle

import joblib
import lightgbm
import pytest
import sklearn
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.models import table
from workers.node import needs
from workers.node.survey import survey
from workers.signature import Declaration

OWN = {"scikit-learn": "1.9.1", "xgboost": "3.2.0", "numpy": "2.4.6"}
OWN |= dict.fromkeys(["joblib", "pandas", "scipy"], "9")


@pytest.mark.parametrize("how", [0, 2, 3, 5, "zlib", "gzip", "bz2", "xz"])
def test_versions_are_read_without_loading(tmp_path, how):
    model = make_pipeline(StandardScaler(), xgboost.XGBRegressor(n_estimators=1)).fit(*table())
    if isinstance(how, int):
        (tmp_path / "m").write_bytes(pickle.dumps(model if how > 2 else model[:1], how))
    else:
        joblib.dump(model, tmp_path / "m", compress=(how, 3))
    found = survey(tmp_path, Declaration()).saved_with
    assert found["scikit-learn"] == sklearn.__version__
    assert found.get("xgboost") == (None if how in (0, 2) else xgboost.__version__)


def test_only_known_libraries_are_ever_inferred(tmp_path):
    model = lightgbm.LGBMRegressor(n_estimators=1, verbose=-1).fit(*table())
    (tmp_path / "m").write_bytes(pickle.dumps([model, pytest.approx, "xgboost"]))
    assert survey(tmp_path, Declaration()).saved_with.keys() <= {
        "lightgbm",
        "numpy",
        "scikit-learn",
    }


@pytest.mark.parametrize(
    ("file_format", "saved_with", "listed", "unmet"),
    [
        ("pickle", {"scikit-learn": "1.9.1", "numpy": "1"}, [], ""),
        ("pickle", {"scikit-learn": "1.9.1"}, ["# mine", "numpy>=2  # new", ""], ""),
        ("pickle", {"scikit-learn": "1.7.2", "numpy": "2"}, [], "pandas<3 scikit-learn==1.7.2"),
        (
            "pickle",
            {"scikit-learn": "1.3.2"},
            ["scipy==1.9.3"],
            "scipy==1.9.3 numpy<2 pandas<2.2 pandas<3 scikit-learn==1.3.2",
        ),
        ("pickle", {"xgboost": "3.1.3"}, [], "xgboost==3.1.3"),
        ("xgboost", {"xgboost": "2.0.3"}, [], ""),
        ("xgboost", {"xgboost": "3.4.1"}, [], "xgboost==3.4.1"),
        ("xgboost-binary", {"xgboost": "3.0"}, [], "pandas<3 scikit-learn<1.8 xgboost==3.0.5"),
    ],
)
def test_what_a_worker_would_have_to_install(file_format, saved_with, listed, unmet):
    requirements = needs.requirements_for(file_format, saved_with, listed, OWN)
    assert [line for line in requirements if not needs.is_met(line, OWN)] == unmet.split()
