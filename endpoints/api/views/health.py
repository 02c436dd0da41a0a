from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from endpoints.errors import ApiError, Code
from endpoints.services import fleet


class Ready(APIView):
    """Whether a deploy would work now. It needs no key."""

    def get(self, request: Request) -> Response:
        if not fleet.live_workers().filter(warm=True).exists():
            raise ApiError(Code.UNAVAILABLE, "No worker is ready.")
        return Response({"status": "ready"})
