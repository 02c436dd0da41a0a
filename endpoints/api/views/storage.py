"""The part of Cloud Storage's JSON API that Google's SDK uses, over the staging buckets."""

import asyncio
import io
import json
import re
from collections.abc import AsyncIterator
from typing import IO, Any

from django.http import HttpResponseBase, StreamingHttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import staging
from endpoints.api import requests
from endpoints.api.base import View
from endpoints.api.spooling import body_of
from endpoints.errors import ApiError, Code, invalid, not_found
from endpoints.names import UPLOADS_BUCKET
from endpoints.policies.access import Action
from endpoints.resources import timestamp
from endpoints.services import audit

MAX_MULTIPART_BYTES = 64 << 20
MAX_METADATA_BYTES = 1 << 20


def _show(found: staging.Object) -> dict[str, Any]:
    return {
        "kind": "storage#object",
        "bucket": found.bucket,
        "name": found.name,
        "size": str(found.size),
        "generation": str(round(found.time.timestamp() * 1e6)),
        "updated": timestamp(found.time),
    }


def _check_generation(request: Request, bucket: str, name: str) -> None:
    """An object that does not exist has generation 0."""
    if (expected := request.query_params.get("ifGenerationMatch")) is None:
        return
    generation = _show(found)["generation"] if (found := staging.look_up(bucket, name)) else "0"
    if expected != generation:
        problem = f"ifGenerationMatch is not the object's generation, {generation}."
        raise ApiError(Code.FAILED_PRECONDITION, problem, 412)


def _record(action: str, bucket: str, name: str) -> None:
    if bucket != UPLOADS_BUCKET:  # Those are only on their way to an import or a job.
        audit.record(action, f"gs://{bucket}/{name}"[:400])


class Buckets(View):
    def post(self, request: Request) -> Response:
        name = requests.Bucket.read(request.data)["name"]
        staging.create_bucket(name)
        audit.record("CreateBucket", f"gs://{name}")
        return Response({"kind": "storage#bucket", "name": name})


class Bucket(View):
    def get(self, request: Request, bucket: str) -> Response:
        if not staging.has_bucket(bucket):
            raise not_found(f"Bucket {bucket}")
        return Response({"kind": "storage#bucket", "name": bucket})


class Objects(View):
    def get(self, request: Request, bucket: str) -> Response:
        query = requests.ListObjects.read(request.query_params.dict())
        prefix, delimiter, size = query["prefix"], query["delimiter"], query["max_results"]

        def entry(name: str) -> str:
            """An object, or else the prefix that stands for it."""
            end = name.find(delimiter, len(prefix)) if delimiter else -1
            return name if end < 0 else name[: end + len(delimiter)]

        listed = staging.objects_in(bucket, prefix)
        names = {found.name: found for found in listed if not staging.is_of_an_upload(found)}
        entries = sorted(each for each in set(map(entry, names)) if each > query["page_token"])
        page = {
            "kind": "storage#objects",
            "items": [_show(names[each]) for each in entries[:size] if each in names],
            "prefixes": [each for each in entries[:size] if each not in names],
        }
        return Response(page | ({"nextPageToken": entries[size - 1]} if entries[size:] else {}))


class Object(View):
    def get(self, request: Request, bucket: str, name: str) -> HttpResponseBase:
        size = (found := staging.find_object(bucket, name)).size
        if request.query_params.get("alt") != "media":
            return Response(_show(found))
        span = re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", request.headers.get("Range", ""))
        start, end = (int(span[1]), min(int(span[2] or size) + 1, size)) if span else (0, size)
        if span and start >= end:
            raise ApiError(Code.INVALID_ARGUMENT, f"The object has {size} bytes.", 416)
        headers = {"Content-Length": str(end - start), "Content-Security-Policy": "sandbox"}
        headers |= {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if span else {}
        return StreamingHttpResponse(
            _chunks(found, start, end),
            "application/octet-stream",
            206 if span else 200,
            headers=headers,
        )

    def delete(self, request: Request, bucket: str, name: str) -> Response:
        _check_generation(request, bucket, name)
        staging.remove(bucket, staging.find_object(bucket, name).name, with_contents=False)
        _record("DeleteObject", bucket, name)
        return Response(status=204)


async def _chunks(found: staging.Object, start: int, end: int) -> AsyncIterator[bytes]:
    """Django would gather all of a plain iterator before it sent any."""
    # It closes when it is dropped. To close it here could race with a read that is under way.
    chunks = staging.read(found, start, end)
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


class UploadObject(View):
    @property
    def write_action(self) -> Action:  # type: ignore[override]
        return Action.UPLOAD if self.kwargs["bucket"] == UPLOADS_BUCKET else Action.ADMINISTER

    def post(self, request: Request, bucket: str) -> Response:
        kind, content = request.query_params.get("uploadType"), body_of(request)
        metadata: dict[str, Any] = {}
        if kind == "multipart":
            metadata, content = _parts(request.content_type, content.read(MAX_MULTIPART_BYTES + 1))
        elif kind == "resumable":
            metadata = _metadata(content.read(MAX_METADATA_BYTES) or b"{}")
        elif kind != "media":
            raise invalid("uploadType must be media, multipart or resumable.")
        name = str(request.query_params.get("name") or metadata.get("name", ""))
        _check_generation(request, bucket, name)
        upload = staging.Upload.begin(bucket, name)
        if kind == "resumable":
            origin = f"{request.headers.get('X-Forwarded-Proto', 'http')}://{request.get_host()}"
            return Response(
                {}, headers={"Location": f"{origin}{request.path}?upload_id={upload.id}"}
            )
        upload.write(0, content)
        return _finished(upload, metadata.get("crc32c"))

    def put(self, request: Request, bucket: str) -> Response:
        """A further part of a resumable upload, or a question of how far it has come."""
        upload_id, header = (
            request.query_params.get("upload_id", ""),
            request.headers.get("Content-Range"),
        )
        span = re.fullmatch(
            r"bytes (?:([0-9]{1,18})-[0-9]+|\*|0--1)/([0-9]{1,18}|\*)", header or "bytes 0-0/*"
        )
        if not (span and re.fullmatch(r"[0-9a-f]{32}", upload_id)):
            raise invalid("It needs the upload_id of its Location, and a Content-Range in bytes.")
        upload = staging.Upload(upload_id)
        if receipt := upload.receipt():
            return Response(_show(receipt[0]) | {"crc32c": receipt[1]})
        if span[1]:
            upload.write(int(span[1]), body_of(request))
        if str(size := upload.size) == span[2] or header is None:
            return _finished(upload, None, is_resumable=True)
        return Response({}, 308, headers={"Range": f"bytes=0-{size - 1}"} if size else {})


def _finished(upload: staging.Upload, expected: object, is_resumable: bool = False) -> Response:
    found, crc32c = upload.finish(expected, is_resumable)
    _record("UploadObject", found.bucket, found.name)
    return Response(_show(found) | {"crc32c": crc32c})


def _metadata(text: bytes) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (TypeError, ValueError):
        raise invalid("The object's metadata must be a JSON object.") from None


def _parts(content_type: str, body: bytes) -> tuple[dict[str, Any], IO[bytes]]:
    """By hand, since `email` would change the line endings of the content."""
    if len(body) > MAX_MULTIPART_BYTES:
        raise invalid(
            f"A multipart upload is at most {MAX_MULTIPART_BYTES >> 20} MB: make it resumable."
        )
    boundary = re.search(r'boundary="?([^";]+)', content_type)
    parts = (b"\r\n" + body).split(b"\r\n--" + boundary[1].encode())[1:-1] if boundary else []
    if len(parts) != 2:
        raise invalid("A multipart upload has two parts: the metadata, and the content.")
    metadata, content = (part.partition(b"\r\n\r\n")[2] for part in parts)
    return _metadata(metadata), io.BytesIO(content)
