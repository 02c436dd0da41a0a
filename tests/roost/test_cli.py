import json
import socket
import subprocess
import sys

from tests.support import toys
from tests.support.installation import unique
from tests.support.models import save_toy
from tests.support.waiting import eventually

REQUEST = json.dumps({"instances": [[1, 2, 3], [0, 0, 0]]})


def test_a_models_life(roost, classifier, classifier_file):
    name, expected = unique("life"), classifier.predict([[1, 2, 3], [0, 0, 0]]).tolist()
    first = roost.run("deploy", classifier_file, "--endpoint", name)
    assert "Version 1: sklearn.Pipeline, compiled." in first.stdout
    assert "Importing" in first.stderr
    asked = roost.run("predict", name, "--json-request", "-", stdin=REQUEST)
    assert list(map(json.loads, asked.stdout.splitlines())) == expected
    raw = roost.run("raw-predict", name, "--request", "@-", stdin=REQUEST)
    assert json.loads(raw.stdout) == {"predictions": expected}

    second = roost.run_json("deploy", classifier_file.as_uri(), "--endpoint", name, "--traffic", 10)
    assert sorted(second["endpoint"]["trafficSplit"].values()) == [10, 90]
    assert f"{name}@1 90%, {name}@2 10%" in roost.run("list").stdout
    assert "must sum to 100" in roost.run("traffic", name, "@1=5").stderr
    assert "Name one deployed model" in roost.run("undeploy", name).stderr
    for version in "21":  # A batch job takes the default, so that follows the traffic.
        roost.run_json("traffic", name, f"@{version}=100")
        assert roost.call("GET", f"models/{name}")["versionId"] == version
    roost.run_json("traffic", name, "@1=30", f"{name}@2=70")
    left = roost.run_json("undeploy", name, "@1")
    assert left["trafficSplit"] == {second["deployedModel"]["id"]: 100}
    assert roost.call("GET", f"models/{name}")["versionId"] == "2"

    assert "undeploy it first" in roost.run("models", "delete", name).stderr
    assert [m["versionId"] for m in roost.run_json("models", "list", name)] == ["1", "2"]
    assert roost.run_json("models", "alias", f"{name}@2", "default")["versionAliases"] == [
        "default"
    ]
    roost.run_json("models", "delete", f"{name}@1")
    roost.run_json("undeploy", name, "--all")
    roost.run_json("endpoints", "delete", name)
    roost.run_json("models", "delete", name)
    assert name not in roost.run("models", "list").stdout + roost.run("list").stdout
    assert not roost.call("GET", f"{roost.url}/storage/v1/b/roost-uploads/o")["items"]


def test_a_folder_its_logs_and_a_key(roost, tmp_path):
    name = unique("toy")
    roost.run_json("deploy", save_toy(tmp_path), "--endpoint", name)
    key = roost.run("keys", "create", name, "--endpoint", name).stdout.strip()
    body = json.dumps({"instances": [[toys.PRINT, 42]]})
    assert roost.run("raw-predict", name, "--request", body, ROOST_TOKEN=key).returncode == 0
    eventually(lambda: "the toy says ?[31m42.0" in roost.run("logs", name).stdout)
    assert "may not read" in roost.run("logs", name, ROOST_TOKEN=key).stderr
    roost.run_json("keys", "delete", name)
    assert "does not know this key" in roost.run("list", ROOST_TOKEN=key).stderr


def test_a_file_that_is_no_model_gets_one_sentence_and_leaves_nothing(roost, tmp_path):
    (tmp_path / "notes.pkl").write_text("not a model")
    done = roost.run("deploy", tmp_path / "notes.pkl", "--endpoint", "never")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: notes.pkl is not a model that Roost")
    assert roost.http.get("endpoints/never").status_code == 404
    assert "does not exist" in roost.run("deploy", tmp_path / "x", "--endpoint", "never").stderr


def test_a_job_names_its_version_and_its_first_bad_row(roost, classifier_version, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("1,2,3\n1,many,3\n")
    done = roost.run("batch", classifier_version, rows, "--output", tmp_path / "out")
    assert f"1 prediction and 1 error, by {classifier_version.rpartition('/')[2]}." in done.stdout
    assert "The first error: rows.csv, line 2: x1: 'many' is not a number" in done.stderr


def test_a_traceback_is_one_command_away(roost, tmp_path):
    done = roost.run("deploy", save_toy(tmp_path, always_raises=True), "--endpoint", "never")
    command = done.stderr.splitlines()[-1].partition(": roost ")[2].split()
    assert "toys.py" in roost.run(*command).stdout


def test_with_no_server(roost, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        done = roost.run("list", ROOST_URL=url)
    assert done.stderr == f"Error: Nothing answers at {url}: run `roost up`.\n"


def test_client_commands_import_nothing_heavy():
    code = "import sys, roost.cli; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported & {"django", "celery", "numpy", "uvicorn", "asyncio"}
