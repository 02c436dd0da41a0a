"""Batch jobs through every process, against the library's own answers."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.support.environments import environment_with, run_outside
from tests.support.models import dump, people, records, table
from tests.support.toys import ECHO, EXIT, SLEEP
from tests.support.waiting import eventually
from workers.node.capacity import count_cores

HEADER, ROW = "age,city,income,floor,member,plan\n", "30,Oslo,1,2,true,basic\n"


@pytest.fixture(scope="module")
def mixed(roost, tmp_path_factory):
    frame, score = people(rows=1000)
    columns = make_column_transformer(
        (OneHotEncoder(), ["city", "plan"]), remainder=StandardScaler()
    )
    model = make_pipeline(columns, LogisticRegression()).fit(
        frame, np.where(score > 0, "=yes", "no")
    )
    return (
        frame,
        model,
        roost.upload(dump(model, tmp_path_factory.mktemp("mixed") / "model.joblib")),
    )


def write_lines(path, values):
    path.write_text("".join(f"{v if isinstance(v, str) else json.dumps(v)}\n" for v in values))
    return path


def start(roost, version, source, output, kind="jsonl", **fields):
    request = {
        "displayName": "job",
        "model": version,
        "inputConfig": {"instancesFormat": kind, "gcsSource": {"uris": [f"file://{source}"]}},
        "outputConfig": {"gcsDestination": {"outputUriPrefix": output.as_uri()}},
    }
    return roost.call("POST", "batchPredictionJobs", request | fields)


def current(roost, job):
    return roost.call("GET", f"{roost.url}/v1/{job['name']}")


def ended(roost, job):
    return eventually(lambda: "endTime" in (now := current(roost, job)) and now, 120)


def lines_in(folder, kind="results"):
    folder = (
        Path(folder["outputInfo"]["gcsOutputDirectory"][7:]) if isinstance(folder, dict) else folder
    )
    return [
        json.loads(line)
        for file in sorted(folder.glob(f"prediction.{kind}*"))
        for line in file.read_bytes().splitlines()
    ]


def test_every_row_gives_one_result_or_one_error_with_its_key(roost, mixed, tmp_path):
    frame, model, version = mixed
    rows = [{"id": 2**60 + at, **row} for at, row in enumerate(records(frame))]
    rows[10], rows[500]["age"], rows[900]["city"] = '{"id": 1, "age"', "old", "Lima"
    source = write_lines(tmp_path / "in.jsonl", [*rows[:20], "", *rows[20:]])
    job = roost.run_json(
        "batch", version, source, "--output", tmp_path / "out", "--key=id", "--method=predict_proba"
    )
    assert job["shards"] > 1
    assert job["completionStats"] == {
        "successfulCount": "997",
        "failedCount": "3",
        "incompleteCount": "0",
    }
    sound, results = np.delete(np.arange(1000), [10, 500, 900]), lines_in(tmp_path / "out")
    assert [line["key"] - 2**60 for line in results] == sound.tolist()
    np.testing.assert_allclose(
        [line["prediction"] for line in results], model.predict_proba(frame)[sound], atol=1e-9
    )
    garbled, untyped, unseen = lines_in(tmp_path / "out", "errors")
    assert (garbled["instance"], untyped["key"], unseen["key"]) == (
        rows[10],
        2**60 + 500,
        2**60 + 900,
    )
    assert "line 502: [0] (age): expected a number" in untyped["error"]["message"]
    assert not roost.call("GET", f"{roost.url}/storage/v1/b/roost-uploads/o")["items"]


def test_a_csv_is_read_as_people_save_it_and_written_so_that_it_stays_text(roost, mixed, tmp_path):
    frame, model, version = mixed
    saved = frame.assign(Note=[f'row {at}\nsays "a; b"' for at in range(1000)]).rename(
        columns={"age": "AGE"}
    )
    text = saved[saved.columns[::-1]].to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    (source := tmp_path / "in.csv").write_bytes(
        f"\ufeffCustomers\r\n\r\n{text}short;row\r\n".encode()
    )
    roost.run_json(
        "batch", version, source, "--output", tmp_path / "out", "--key=note", "--output-format=csv"
    )
    files = sorted((tmp_path / "out").glob("*.csv"))
    found = [row for file in files for row in csv.DictReader(file.open(newline=""))]
    assert len(files) > 1
    assert [row["key"] for row in found] == saved.Note.tolist()
    assert [row["prediction"] for row in found] == [
        label.replace("=", "'=") for label in model.predict(frame)
    ]
    (error,) = lines_in(tmp_path / "out", "errors")
    assert (error["key"], "line 2004: has 2 cells" in error["error"]["message"]) == ("short", True)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return environment_with(tmp_path_factory.mktemp("arrow") / "environment", "pyarrow")


_ECHO = """
class Echo:
    max_batch_size = 10_000

    def load(self, folder):
        pass

    def predict(self, body):
        if any(row[0] == 4000.5 for row in body["instances"]):
            raise ValueError("not this one")
        return list(map(repr, body["instances"]))
"""


def test_parquets_values_reach_the_model_as_they_are_however_it_is_cut(roost, python, tmp_path):
    (folder := tmp_path / "echo").mkdir()
    (folder / "predictor.py").write_text(_ECHO)
    version, random = roost.upload(folder), np.random.default_rng(0)
    floats = {"x": [1.0, -0.0, 1e300, 0.1, None]}
    others = {"whole": [2**62 + 1, None], "count": [3, 4], "flag": [True, False, None]}
    others |= {"text": ['a "b"', "北京", None], "coded": ["a", "b", None]}
    kinds = {"full": {"x": floats["x"][:-1]}, "floats": floats, "mixed": floats | others}
    for name, choices in kinds.items():
        rows = [
            {"at": at + 0.5, "noise": random.random()}
            | {column: own[at % len(own)] for column, own in choices.items()}
            for at in range(5000)
        ]
        rows[-1]["x"], rows[-2]["x"] = float("nan"), float("-inf")
        source = tmp_path / f"{name}.parquet"
        run_outside(python, "parquet.py", write_lines(tmp_path / name, rows), source)
        job = ended(roost, start(roost, version, source, tmp_path, "parquet"))
        assert job["shards"] > 2 or count_cores() == 1  # It has two row groups.
        expected = [repr(list(row.values())) for row in rows[:4000] + rows[4001:]]
        assert [line["prediction"] for line in lines_in(job)] == expected
        (error,) = lines_in(job, "errors")
        assert "row 4001: " in error["error"]["message"]


def test_a_wide_row_group_keeps_its_rows_and_columns_in_order(roost, python, tmp_path):
    x, y = table(rows=200, width=300)
    version = roost.upload(dump(model := Ridge().fit(x, y), tmp_path / "model.joblib"))
    rows = [{f"c{at}": value for at, value in enumerate(row)} for row in x.tolist()]
    run_outside(python, "parquet.py", write_lines(tmp_path / "rows", rows), tmp_path / "in.parquet")
    job = ended(roost, start(roost, version, tmp_path / "in.parquet", tmp_path, "parquet"))
    assert [line["prediction"] for line in lines_in(job)] == pytest.approx(model.predict(x))


def test_columns_of_parquet_give_the_answers_and_the_faults_of_lines(
    roost, python, mixed, tmp_path
):
    frame, _, version = mixed
    rows = [{"id": at} | row for at, row in enumerate(records(frame))]
    rows[70]["city"], rows[300]["floor"], rows[301]["member"] = "Atlantis", None, None
    rows[800]["income"] = None
    lines = write_lines(tmp_path / "rows", rows)
    run_outside(python, "parquet.py", lines, table := tmp_path / "rows.parquet")
    options = {"instanceConfig": {"keyField": "id"}, "modelParameters": {"method": "predict_proba"}}
    by_lines, by_columns = (
        ended(roost, start(roost, version, source, tmp_path, kind, **options))
        for source, kind in [(lines, "jsonl"), (table, "parquet")]
    )

    def causes(job):
        return {e["key"]: e["error"]["message"].partition(": ")[2] for e in lines_in(job, "errors")}

    assert causes(by_columns) == causes(by_lines)
    assert [*causes(by_columns)] == [70, 300, 301, 800]
    assert lines_in(by_columns) == [
        line | {"prediction": pytest.approx(line["prediction"], abs=1e-12)}
        for line in lines_in(by_lines)
    ]


def test_parquet_in_and_out(roost, python, mixed, classifier, classifier_version, tmp_path):
    frame, model, version = mixed
    x = table(rows=5000, width=3)[0]
    numbers = [{"a": a, "id": at, "b": b, "c": c} for at, (a, b, c) in enumerate(x.tolist())]
    numbers[7]["b"] = None
    for name, rows, used, options in [
        ("numbers", numbers, classifier_version, ["--key=id"]),
        ("mixed", records(frame), version, []),
    ]:
        run_outside(
            python,
            "parquet.py",
            write_lines(tmp_path / name, rows),
            source := tmp_path / f"{name}.parquet",
        )
        for method, kind in [
            ("predict", "parquet"),
            ("predict_proba", "parquet"),
            ("predict", "jsonl"),
        ]:
            out = tmp_path / f"{name}-{method}-{kind}"
            roost.run_json(
                "batch",
                used,
                source,
                "--output",
                out,
                "--method",
                method,
                "--output-format",
                kind,
                *options,
            )
            run_outside(
                python, "parquet.py", *sorted(out.glob("*.parquet"))
            ) if kind == "parquet" else None
            found = (
                lines_in(out)
                if kind == "jsonl"
                else [json.loads(line) for f in sorted(out.glob("*.rows")) for line in f.open()]
            )
            expected = (
                getattr(classifier, method)(np.delete(x, 7, 0))
                if options
                else getattr(model, method)(frame)
            )
            assert [line["prediction"] for line in found] == [
                pytest.approx(one, abs=1e-9) for one in expected.tolist()
            ]
            if options:
                assert [line["key"] for line in found] == [at for at in range(5000) if at != 7]
                assert [line["key"] for line in lines_in(out, "errors")] == [7]
            else:
                assert found[3].get("instance", found[3])["city"] == frame.city[3]


def test_wildcards_explanations_and_a_server_of_ones_own(roost, server_folder, tmp_path):
    version = roost.upload(server_folder, containerSpec={"command": ["python", "toy_server.py"]})
    write_lines(tmp_path / "a.jsonl", [{"b": 2, "a": 1, "c": 9}, {"a": 1, "b": "two"}])
    write_lines(tmp_path / "b.jsonl", [{"a": 5, "b": 6}])
    shaping = {"instanceType": "array", "includedFields": ["a", "b"]}
    job = ended(
        roost,
        start(
            roost,
            version,
            tmp_path / "*.jsonl",
            tmp_path,
            instanceConfig=shaping,
            generateExplanation=True,
        ),
    )
    first, second = lines_in(job)
    assert (first["instance"], first["prediction"], second["prediction"]) == (
        {"b": 2, "a": 1, "c": 9},
        3,
        11,
    )
    assert first["explanation"]["attributions"][0]["featureAttributions"] == {"instance": [1, 2]}
    assert len(lines_in(job, "errors")) == 1

    source = write_lines(tmp_path / "odd", [[1], [float("nan")], ["busy"], [2]])
    job = ended(roost, start(roost, version, source, tmp_path))
    assert [line["prediction"] for line in lines_in(job)] == [1, "NaN", 2]
    assert [line["instance"] for line in lines_in(job, "errors")] == [["busy"]]


@pytest.mark.parametrize(
    ("content", "kind", "fields", "cause"),
    [
        (None, "jsonl", {}, "names no file"),
        ("", "jsonl", {}, "no rows"),
        ("age,city,income,floor\n1,2,3,4\n", "csv", {}, "lacks fields 'member', 'plan'"),
        ("1,2\n", "csv", {"instanceConfig": {"keyField": "id"}}, "no header with field 'id'"),
        ("[\n  [1]\n]", "jsonl", {}, "one indented JSON value"),
        (HEADER + ROW * 3 + '1,"5 inch\n' + ROW * 3000, "csv", {}, "Line 5 is not valid CSV"),
        ("Id,ID," + HEADER + ROW, "csv", {"instanceConfig": {"keyField": "id"}}, "repeats"),
        ("[1]\n", "jsonl", {"modelParameters": {"method": "guess"}}, "this model has predict"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_job_that_cannot_work_fails_with_its_cause(
    roost, mixed, tmp_path, content, kind, fields, cause
):
    if content is not None:
        (tmp_path / "in").write_text(content)
    job = ended(roost, start(roost, mixed[2], tmp_path / "in", tmp_path, kind, **fields))
    assert (job["state"], cause in job["error"]["message"]) == ("JOB_STATE_FAILED", True), job[
        "error"
    ]


def test_a_model_that_keeps_dying_fails_the_job(roost, toy_version, tmp_path):
    job = ended(
        roost, start(roost, toy_version, write_lines(tmp_path / "in", [[EXIT, 9]]), tmp_path)
    )
    assert "exited with status 9" in job["error"]["message"]


def test_a_job_is_cancelled_and_only_then_deleted(roost, toy_folder, tmp_path):
    version = roost.upload(toy_folder)
    job = start(roost, version, write_lines(tmp_path / "in", [[SLEEP, 600]]), tmp_path)
    eventually(lambda: current(roost, job)["shards"])
    for name in (job["name"], version.partition("@")[0]):
        assert roost.http.delete(f"{roost.url}/v1/{name}").status_code == 400
    assert roost.run("jobs", "cancel", job["name"]).returncode == 0
    assert (current(roost, job)["state"], lines_in(job)) == ("JOB_STATE_CANCELLED", [])
    eventually(lambda: not list((roost.home / "scratch").glob("job-*")))
    assert "cancelled" in roost.run("jobs", "list").stdout
    roost.finish(roost.call("DELETE", f"{roost.url}/v1/{job['name']}"))


def test_no_row_is_lost_or_doubled_when_the_worker_is_killed(own_roost, toy_folder, tmp_path):
    rows = [[SLEEP, 0.3] if at % 500 == 499 else [ECHO, at] for at in range(10_000)]
    job = start(
        own_roost, own_roost.upload(toy_folder), write_lines(tmp_path / "in", rows), tmp_path
    )
    eventually(
        lambda: (now := current(own_roost, job))["doneShards"] < now["shards"] and lines_in(job)
    )
    own_roost.find_process("worker").kill()
    assert ended(own_roost, job)["completionStats"]["successfulCount"] == "10000"
    assert lines_in(job) == [{"instance": row, "prediction": row[1]} for row in rows]
