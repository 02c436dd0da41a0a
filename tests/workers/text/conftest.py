"""Real models from the Hub, and small ones built here, each with its library's own answers."""

import json

import pytest

from tests.support.environments import run_outside
from tests.support.installation import Installation
from tests.support.texts import ASKED, HUB, Lindorm
from tests.support.waiting import eventually

TASKS = {"embed": "FEATURE_EXTRACTION", "rerank": "SEMANTIC_SIMILARITY"}


@pytest.fixture(scope="session")
def text_roost(tmp_path_factory):
    """With the Hub's models deployed by Lindorm's `create`."""
    with Installation(tmp_path_factory.mktemp("text") / "home") as roost:
        lindorm = roost.lindorm = Lindorm(roost)
        for name, repository in HUB.items():
            task, path = TASKS.get(name, "QUESTION_ANSWERING"), f"huggingface://{repository}"
            settings = json.dumps({"instance_count": "1", "stream_mode": "off"})
            body = {"model_name": name, "task": task, "model_path": path, "settings": settings}
            assert lindorm.call("create", body | {"algorithm": "ANY"}) is None
        roost.early = lindorm.call("seq2seq/status"), lindorm.send("seq2seq/infer", {"input": "a"})
        for name in HUB:

            def has_ended(name=name):
                return (found := lindorm.call(f"{name}/status"))["status"] in (
                    "READY",
                    "FAILED",
                ) and found

            assert eventually(has_ended, 1500, period_s=1)["message"] == ""
        yield roost
    assert "Traceback" not in roost.log.read_text()


@pytest.fixture(scope="session")
def built(text_roost, tmp_path_factory):
    """A folder, by the environment that Roost made."""
    python, folder = (
        next(text_roost.home.glob("environments/*/bin/python")),
        tmp_path_factory.mktemp("built"),
    )
    run_outside(
        python, "text_models.py", folder, ASKED, HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1"
    )
    return folder


@pytest.fixture(scope="session")
def answers(built):
    return json.loads((built / "answers.json").read_text())
