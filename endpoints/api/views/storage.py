from typing import IO, cast

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import staging
from endpoints.api.base import View
from endpoints.errors import invalid


class UploadObject(View):
    """Cloud Storage's simple upload."""

    def post(self, request: Request, bucket: str) -> Response:
        if request.query_params.get("uploadType") != "media":
            raise invalid("uploadType must be media.")
        name = request.query_params.get("name", "")
        size = staging.put(bucket, name, cast(IO[bytes], request._request))
        return Response(
            {"kind": "storage#object", "bucket": bucket, "name": name, "size": str(size)}
        )
