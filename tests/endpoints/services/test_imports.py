import io
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from endpoints import artifacts, batch_files, staging
from endpoints.errors import ApiError
from endpoints.models import Endpoint, LogLine, Operation, Version, Worker
from endpoints.services import fleet, garbage, imports, tasks


def stage(bucket, name):
    upload = staging.Upload.begin(bucket, name)
    upload.write(0, io.BytesIO(b"x"))
    upload.finish()


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", check=True, dry_run=True)


def test_a_task_that_runs_twice_imports_once(api):
    operation = api.start_upload("m")
    first = imports.claim(operation.pk, api.worker.pk)
    assert imports.claim(operation.pk, api.worker.pk) is None
    api.add_worker("worker")
    second = imports.claim(operation.pk, api.worker.pk)
    api.finish_import(first, "stale")
    assert not Version.objects.exists()
    api.finish_import(second)
    assert Version.objects.count() == 1


def test_an_import_that_keeps_killing_workers_is_given_up(api, monkeypatch):
    operation, sent, long_ago = api.start_upload("m"), [], timezone.now() - timedelta(hours=1)
    monkeypatch.setattr(tasks, "send", lambda _, key: sent.append(key))
    while imports.claim(operation.pk, api.worker.pk):
        Worker.objects.update(seen_time=long_ago)
        Operation.objects.update(update_time=long_ago)
        api.add_worker("another")
        imports.resend_lost()
    assert sent == [operation.pk] * imports.MAX_ATTEMPTS
    assert "3 times" in api("GET", f"/v1/{operation.name}")["error"]["message"]


def test_an_artifact_stays_until_its_last_version_goes(api):
    api.upload("a")
    api.upload("b")
    stored = artifacts.path_of(Version.objects.first().artifact_id)
    unknown = artifacts.path_of("of-another-database")
    unknown.mkdir()
    for model, kept in [("a", True), ("b", False)]:
        api("DELETE", f"models/{model}")
        garbage.collect()
        assert stored.exists() is kept
    assert unknown.exists()


def test_an_import_whose_transaction_fails_leaves_no_artifact(api):
    too_many = [f"alias-{number}" for number in range(64)]  # With the default one.
    operation = imports.claim(api.start_upload("m", versionAliases=too_many).pk, api.worker.pk)
    with pytest.raises(ApiError, match="at most 64 aliases") as failure:
        api.finish_import(operation)
    (stored,) = artifacts.path_of("").iterdir()
    imports.fail(operation, failure.value)
    garbage.collect()
    assert not stored.exists()


def test_an_import_that_is_cancelled_as_it_sends_its_files_leaves_none(api, monkeypatch):
    operation = imports.claim(api.start_upload("m").pk, api.worker.pk)

    def publish(folder, digest):
        imports.cancel(operation)
        garbage.collect()
        artifacts.admit(folder, digest)

    monkeypatch.setattr(artifacts, "publish", publish)
    api.finish_import(operation)
    (stored,) = artifacts.path_of("").iterdir()
    garbage.collect()
    assert not stored.exists()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "a//b", "", "a\0", "a" * 300])
def test_a_staged_object_stays_in_its_bucket(api, name):
    with pytest.raises(ApiError, match="not a bucket and an object name"):
        stage("bucket", name)


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_FILES", "holds 2 files"), ("MAX_BYTES", "GB")]
)
def test_an_artifact_has_limits(api, tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(artifacts, limit, 1)
    for name in ("a", "b/c", ".git/config"):
        stage("bucket", f"model/{name}")
    with pytest.raises(ApiError, match=message):
        artifacts.fetch("gs://bucket/model/", tmp_path)


def test_an_endpoint_keeps_its_newest_log_lines(api, monkeypatch):
    monkeypatch.setattr(fleet, "LOG_LINES_KEPT", 3)
    api.create_endpoint("e")
    fields = {"endpoint": Endpoint.objects.get(), "replica_id": 1, "time": timezone.now()}
    fleet.append_logs([LogLine(text=str(number), **fields) for number in range(5)])
    lines = api("GET", "endpoints/e/logs")["lines"]
    assert [line["text"] for line in lines] == ["2", "3", "4"]
    assert api("GET", f"endpoints/e/logs?after={lines[1]['id']}")["lines"] == lines[2:]


def test_an_import_removes_only_the_upload_that_it_took(api):
    for name in ("mine/x", "mine/y"):
        stage("roost-uploads", name)
    api.upload("m", artifactUri="gs://roost-uploads/mine/x")
    assert [found.name for found in staging.objects_in("roost-uploads", "")] == ["mine/y"]


def test_an_old_upload_goes_unless_work_still_needs_it(api, monkeypatch):
    monkeypatch.setattr(staging, "ABANDONED_AFTER", timedelta(0))
    for name in ("needed/x", "abandoned/x"):
        stage("roost-uploads", name)
    api.start_upload("m", artifactUri="gs://roost-uploads/needed")
    garbage.collect()
    assert [found.name for found in staging.objects_in("roost-uploads", "")] == ["needed/x"]


def test_a_resumable_upload_bears_repeats_even_of_its_end(api):
    url = api.send("POST", "/upload/storage/v1/b/b/o?uploadType=resumable&name=n", {})["Location"]

    def put(span, content):
        headers = {"Authorization": f"Bearer {api.token}", "Content-Range": f"bytes {span}"}
        return Client().put(url, content, headers=headers).status_code

    parts = [("0-2/*", b"abc"), ("1-3/*", b"bcd"), ("4-4/5", b"e"), ("4-4/5", b"e"), ("*/5", b"")]
    assert [put(*part) for part in parts] == [308, 308, 200, 200, 200]
    assert b"".join(staging.read(staging.find_object("b", "n"), 0, 5)) == b"abcde"
    assert api("GET", "/storage/v1/b/roost-uploads/o")["items"] == []


def test_a_jobs_folder_is_read_without_what_tools_left_in_it(api, tmp_path):
    for name in ("a.jsonl", "_SUCCESS", "_temporary/0/b.jsonl", ".ipynb_checkpoints/a.jsonl"):
        (file := tmp_path / "_rows" / name).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    ((found, _),) = batch_files.gather([f"file://{tmp_path}/_rows"])
    assert found.endswith("_rows/a.jsonl")
