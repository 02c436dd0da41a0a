import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.environments import run_outside, tensorflow_environment
from tests.support.installation import Installation
from tests.support.models import classes_of, dump, save_toy, table

# Shrinking a case that trains a model would take minutes.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


# They take minutes, and would hold up the end of a parallel run.
_LONGEST = ("tensorflow", "test_cluster.py", "text", "test_environments.py", "test_sdk.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run, tests that share costly fixtures stay in one process."""
    sharing = {item.path for item in items if "tensorflow_python" in item.fixturenames}

    def group(item):
        if item.path.parent.name == "text":
            return "text"
        return "tensorflow" if item.path in sharing else item.path.name

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
    items.sort(key=lambda item: (*_LONGEST, group(item)).index(group(item)))


@pytest.fixture(autouse=True)
def _quiet_numpy():
    """As in a replica."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def shared_environments(tmp_path_factory):
    """The setting by which installations build TensorFlow's environment only once."""
    return {"ROOST_ENVIRONMENTS": str(tmp_path_factory.mktemp("environments"))}


@pytest.fixture(scope="session")
def tensorflow_python(tmp_path_factory):
    return tensorflow_environment(tmp_path_factory.mktemp("tensorflow"))


@pytest.fixture(scope="session")
def saved_models(tensorflow_python, tmp_path_factory):
    """A folder of them, with TensorFlow's own answers in `answers.json`."""
    run_outside(tensorflow_python, "saved_models.py", folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture(scope="session")
def roost(tmp_path_factory, shared_environments):
    """One installation, for the tests that leave its processes alone."""
    home = tmp_path_factory.mktemp("roost") / "home"
    with Installation(home, ROOST_SECRET="x", **shared_environments) as installation:
        yield installation
    assert "Traceback" not in installation.log.read_text()


@pytest.fixture
def own_roost(tmp_path):
    with Installation(tmp_path / "home") as installation:
        yield installation


@pytest.fixture(scope="session")
def classifier():
    x, score = table(width=3)
    labels = np.array(["low", "mid", "high"])[classes_of(score, 3)]
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(x, labels)


@pytest.fixture(scope="session")
def classifier_file(classifier, tmp_path_factory):
    return dump(classifier, tmp_path_factory.mktemp("classifier") / "classifier.joblib")


@pytest.fixture(scope="session")
def classifier_version(roost, classifier_file):
    return roost.upload(classifier_file)


@pytest.fixture(scope="session")
def classifier_endpoint(roost, classifier_version):
    return roost.serve(classifier_version, replicas=2)


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return save_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_version(roost, toy_folder):
    return roost.upload(toy_folder)


@pytest.fixture(scope="session")
def toy_endpoint(roost, toy_version):
    return roost.serve(toy_version)


@pytest.fixture(scope="session")
def server_folder(tmp_path_factory):
    shutil.copy(
        Path(__file__).with_name("support") / "toy_server.py",
        folder := tmp_path_factory.mktemp("server"),
    )
    return folder
