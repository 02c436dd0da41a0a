"""A pipeline whose first steps are compiled answers as the whole pipeline does."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from tests.support.models import ask, dump, load_model, people, records
from workers.compiler import storage
from workers.runtimes import first_steps

FRAME, SCORE = people(missing=0.1)


def pipeline(*rest, sparse=False, output=None):
    numeric = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numeric, ["age", "income"]),
        (OneHotEncoder(sparse_output=sparse), ["city", "plan"]),
        sparse_threshold=float(sparse),
    )
    return make_pipeline(columns, *rest).set_output(transform=output).fit(FRAME, SCORE > 0)


@pytest.mark.parametrize(
    ("rest", "options", "count"),
    [
        ([StandardScaler(), GaussianNB()], {}, 2),
        ([PCA(3), StandardScaler(), KNeighborsClassifier()], {}, 1),
        ([SVC()], {"sparse": True}, 1),
        ([GaussianNB()], {"output": "pandas"}, 0),
    ],
)
def test_as_many_steps_as_give_the_same_numbers(tmp_path, rest, options, count):
    library = load_model(model := pipeline(*rest, **options))
    first_steps.compile_into(library, None, tmp_path)
    runtime = first_steps.speed_up(library, tmp_path)
    assert (runtime is library) == (count == 0)
    if count:
        assert storage.load(first_steps.FirstSteps, tmp_path / first_steps.FOLDER).count == count
    assert ask(runtime, records(FRAME)) == model.predict(FRAME).tolist()
    unseen = records(FRAME[:2].assign(plan=["pro", "gold"]))
    assert ask(runtime, unseen).startswith("instances[1][5] (plan): the model refused it")


def test_a_deployed_pipeline(roost, tmp_path):
    model = pipeline(GaussianNB())
    endpoint = roost.serve(roost.upload(dump(model, tmp_path / "model.joblib")))
    found = roost.predict(endpoint, records(FRAME), "predict_proba")
    np.testing.assert_allclose(found, model.predict_proba(FRAME), rtol=1e-9)
    assert roost.http.post(
        f"endpoints/{endpoint}:explain", json={"instances": records(FRAME[:1])}
    ).is_success
