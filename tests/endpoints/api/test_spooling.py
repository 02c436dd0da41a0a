"""An upload is written once, and what it shares with an artifact can never change."""

import asyncio
import errno
import io
import os

import pytest
from asgiref.sync import async_to_sync
from django.core.signals import request_finished, request_started
from django.db import close_old_connections

from endpoints import artifacts, staging
from endpoints.api.spooling import SpoolingHandler

URI = "gs://roost-uploads/u/model"


@pytest.fixture
def post(api):
    """Sends the pieces of a body, and returns the statuses of what came back."""

    def post(*pieces, is_whole=True, on_last=lambda: None):
        scope = {
            "type": "http",
            "method": "POST",
            "path": "/upload/storage/v1/b/roost-uploads/o",
            "query_string": b"uploadType=media&name=u/model",
            "headers": [(b"authorization", api.token.encode())],
        }
        unsent = [{"type": "http.request", "body": piece, "more_body": True} for piece in pieces]
        kind = "http.request" if is_whole else "http.disconnect"
        unsent, replies = [*unsent, {"type": kind, "body": b"", "more_body": False}], []

        async def receive():
            if len(unsent) == 1:
                on_last()
            return unsent.pop(0) if unsent else await asyncio.Future()

        async def send(message):
            replies.append(message)

        async_to_sync(SpoolingHandler())(scope, receive, send)
        return [reply["status"] for reply in replies if "status" in reply]

    signals = request_started, request_finished
    for signal in signals:  # It would close the test's own connection.
        signal.disconnect(close_old_connections)
    yield post
    for signal in signals:
        signal.connect(close_old_connections)


def stored(settings):
    return [file for file in settings.ARTIFACTS.rglob("*") if file.is_file()]


def fetched(settings, uri=URI, **options):
    artifacts.fetch(uri, settings.ARTIFACTS / "fetched", **options)
    return settings.ARTIFACTS / "fetched/model"


def test_the_file_that_took_the_body_is_the_artifacts_and_no_later_upload_changes_it(
    post, settings
):
    held = []
    assert post(b"fir", b"st", on_last=lambda: held.append(stored(settings)[0].open("rb"))) == [200]
    with held[0] as spool:
        assert os.path.samestat(os.fstat(spool.fileno()), (file := fetched(settings)).stat())
    assert post(b"second") == [200]
    assert (file.read_bytes(), file.stat().st_nlink) == (b"first", 1)


def test_only_an_upload_that_will_not_be_edited_is_linked(post, settings):
    post(b"x")
    kept = staging.Upload.begin("mine", "model")
    kept.write(0, io.BytesIO(b"x"))
    kept.finish()
    own = settings.ARTIFACTS / "staging/mine/model"
    for uri, will_edit in [(URI, True), ("gs://mine/model", False), (own.as_uri(), False)]:
        file = fetched(settings, uri, will_edit=will_edit)
        assert file.stat().st_nlink == 1
        file.unlink()


def test_a_store_without_hard_links_gets_copies(post, settings, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert post(b"a", b"b") == [200]
    assert fetched(settings).read_bytes() == b"ab"


def test_a_part_is_never_written_over_by_a_repeat_that_raced_with_it(api, monkeypatch):
    upload = staging.Upload.begin("b", "n")
    monkeypatch.setattr(staging.Upload, "size", 0)
    for content in (b"first", b"other"):
        upload.write(0, io.BytesIO(content))
    assert b"".join(staging.read(upload.finish()[0], 0, 5)) == b"first"


def test_a_client_that_leaves_or_a_disk_that_fills_leaves_nothing(post, settings):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    assert post(b"half", is_whole=False) == []
    assert post(b"half", on_last=fill) == [507]
    assert stored(settings) == []
