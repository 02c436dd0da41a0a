"""Whose a `gs://` name is, how large an object may be, and what a folder's links become."""

import os

import pytest
from django.test import Client

from endpoints import artifacts, staging
from endpoints.api.views import storage


def upload(api, bucket, name, content=b"x", kind="media", media_type="text/plain"):
    url = f"/upload/storage/v1/b/{bucket}/o?uploadType={kind}&name={name}"
    return Client().generic("POST", url, content, media_type, headers={"Authorization": api.token})


def own(*names):
    return [staging.locate(f"gs://{name}") is not None for name in names]


@pytest.fixture(params=[True])
def reaches_google(request, monkeypatch):
    monkeypatch.setattr(staging, "find_spec", lambda name: request.param)


def test_an_upload_hides_only_itself_of_a_bucket_at_google(api, reaches_google):
    assert upload(api, "real", "a/b.csv").status_code == 200
    assert own("real/a/b.csv", "real/a", "real/a/", "real/a/*.csv") == [True] * 4
    assert own("real/model", "real/a/c.csv", "real/*.json") == [False] * 3
    assert api.send("DELETE", "/storage/v1/b/real/o/a%2Fb.csv").status_code == 204
    assert own("real/a/b.csv", "real/a", "real") == [False] * 3


def test_a_bucket_that_was_asked_for_has_all_of_its_names(api, reaches_google):
    upload(api, "later", "a")
    for name in ("first", "later"):
        api("POST", "/storage/v1/b", {"name": name})
        upload(api, name, "b")
    assert own("first/out", "later/out", "staging/out", "roost-uploads/out") == [True] * 4


def test_a_bucket_from_before_there_were_marks_has_all_of_its_names(api, settings, reaches_google):
    (settings.ARTIFACTS / "staging/old").mkdir(parents=True)
    upload(api, "old", "a")
    assert own("old/out") == [True]


@pytest.mark.parametrize("reaches_google", [False], indirect=True)
def test_with_no_way_to_google_a_job_may_write_beside_an_upload(api, reaches_google):
    upload(api, "mine", "in.csv")
    assert own("mine/out", "other/out") == [True, False]


def test_an_object_has_a_limit_and_leaves_nothing_past_it(api, monkeypatch):
    monkeypatch.setattr(staging, "MAX_OBJECT_BYTES", 3)
    assert "An object is at most" in upload(api, "b", "large", b"abcd").text
    assert upload(api, "b", "small", b"abc").status_code == 200
    left = [o.name for bucket in ("b", "roost-uploads") for o in staging.objects_in(bucket, "")]
    assert left == ["small"]


def test_a_multipart_upload_has_a_limit(api, monkeypatch):
    body = b"--x\r\n\r\n{}\r\n--x\r\n\r\ncontent\r\n--x--"
    for most, cause in [(len(body), "storage#object"), (len(body) - 1, "make it resumable")]:
        monkeypatch.setattr(storage, "MAX_MULTIPART_BYTES", most)
        assert (
            cause in upload(api, "b", "a", body, "multipart", "multipart/related; boundary=x").text
        )


@pytest.mark.parametrize("name", ["..%2Fother%2Fa", "%2E%2E/other/a", "a/../../other/a"])
def test_no_call_leaves_its_bucket(api, name):
    upload(api, "other", "a")
    calls = [(method, f"/storage/v1/b/b/o/{name}") for method in ("GET", "DELETE")]
    calls += [("GET", f"/storage/v1/b/b/o?prefix={name}")]
    assert [api.send(*call).status_code for call in calls] == [400] * 3
    assert upload(api, "b", name, b"changed").status_code == 400
    assert staging.find_object("other", "a").size == 1


def test_an_artifact_has_copies_of_linked_files_and_no_links_loops_or_pipes(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "blob").write_text("weights")
    for name, target in {"weights": "../blob", "up": "..", "self": "self", "gone": "no"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    artifacts.fetch(folder.as_uri(), copy := tmp_path / "copy")
    assert [(file.name, file.is_symlink(), file.read_text()) for file in copy.iterdir()] == [
        ("weights", False, "weights")
    ]
