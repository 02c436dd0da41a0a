"""What control reads from a query or an upload. These need a database and a store."""

import base64
import json
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from django.conf import settings
from django.db import transaction
from django.test import Client

from endpoints import staging
from endpoints.api.views.endpoints import ENDPOINTS
from endpoints.errors import ApiError
from endpoints.models import Endpoint, Key
from endpoints.services import keys
from tests.fuzzing import Target

_LABELS = [{}, {"k": "v"}, {"k": "", "é": "v"}, {"k": "null", "j": "1"}]


def _names(query):
    """Of every page."""
    names = []
    while True:
        page = ENDPOINTS.page(Endpoint.objects.all(), query)
        names += [each["name"].rpartition("/")[2] for each in page["endpoints"]]
        if "nextPageToken" not in page:
            return names
        query = query | {"pageToken": page["nextPageToken"]}


def _check_lists(data):
    """The input is a line each for the filter, the order and the token's content."""
    text, order, token = (data.decode(errors="replace") + "\n\n").split("\n")[:3]
    if not Endpoint.objects.exists():
        Endpoint.objects.bulk_create(
            Endpoint(endpoint_id=f"e{at}", display_name="ab"[at % 2], labels=labels)
            for at, labels in enumerate(_LABELS)
        )
    query = {"filter": text, "orderBy": order}
    with suppress(ApiError):
        names = _names(query)
        assert _names(query | {"pageSize": "2"}) == names
        after = _names(query | {"pageToken": base64.urlsafe_b64encode(token.encode()).decode()})
        assert after == names[len(names) - len(after) :]
    key, _, value = text.removeprefix("labels.").partition("=")
    if key.isalnum() and value.isalnum():
        for term, holds in [
            (f'labels.{key}="{value}"', lambda labels: labels.get(key) == value),
            (f"labels.{key} != {value}", lambda labels: labels.get(key) != value),
            (f"labels.{key}:*", lambda labels: key in labels),
        ]:
            expected = [f"e{at}" for at, labels in enumerate(_LABELS) if holds(labels)]
            assert _names({"filter": term}) == expected, term


LISTS = Target(
    _check_lists,
    [
        b"labels.k=v\n\n[1]",
        b'display_name="a\\"" AND labels:k\ndisplayName desc\n["a", 2]',
        b'endpoint!=e1 labels."j":*\ncreate_time, display_name\n["2024-02-29 10:00+00:00", "a", 2]',
    ],
    rb'" \ = != : . * , 0 1 j AND labels null NaN 1e999 [ ] {} true \u0000 9999 0001'.split(),
    findings=[
        b'\ndisplayName\n["\\ud800", 2]',
        b'\ndisplayName\n["\\u0000", 2]',
        b'labels.k="\\\0"',
    ],
    seeded_runs=150,
)


def _check_uploads(data):
    """The input is a line each for the query and the media type, and then the body."""
    query, media_type, body = (data + b"\n\n").split(b"\n", 2)
    query = dict(parse_qsl(query.decode(errors="replace")))
    root = Path(settings.ARTIFACTS)
    with transaction.atomic():
        key = {"Authorization": keys.create("k", "admin")[1]}
        client = Client(headers=key, SERVER_NAME="localhost")
        reply = client.generic(
            "POST",
            f"/upload/storage/v1/b/b/o?{urlencode(query)}",
            body,
            media_type.decode("latin-1").replace("\0", ""),  # No header has one.
        )
        assert reply.status_code in (200, 400, 412), reply.content
        if reply.status_code == 200 and query["uploadType"] != "resumable":
            name = reply.json()["name"]
            assert [found.name for found in staging.objects_in("b", "")] == [name]
            assert client.delete(f"/storage/v1/b/b/o/{quote(name, safe='')}").status_code == 204
        assert not [*staging.objects_in("b", "")]
        Key.objects.all().delete()
    shutil.rmtree(root / "staging", ignore_errors=True)


def _multipart(**metadata):
    parts = b"\r\n--x\r\n\r\n".join([b"", json.dumps(metadata).encode(), b"content"])
    return b'uploadType=multipart\nmultipart/related; boundary="x"\n' + parts + b"\r\n--x--"


UPLOADS = Target(
    _check_uploads,
    [
        b"uploadType=media&name=a/b&ifGenerationMatch=0\ntext/plain\ncontent",
        b'uploadType=resumable\napplication/json\n{"name": "a/b"}',
        _multipart(name="a/b", crc32c="Ya91Mw=="),
        _multipart(name="a/b"),
    ],
    rb'/ . .. /../ :: * [ ? ~ %0A %00 \n \ud800 \udc80 \u0000 " ;charset=x'.split(),
    findings=[_multipart(name=name) for name in ("\ud800", "\udc80", "a\nb")],
    seeded_runs=60,
)
