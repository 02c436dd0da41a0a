"""What the installation says of itself: its readiness, its addresses and its API."""

from django.conf import settings
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from endpoints.api import openapi
from endpoints.api.base import View
from endpoints.errors import ApiError, Code
from endpoints.policies.access import Action
from endpoints.services import fleet


class Ready(APIView):
    """Whether a deploy would work now. It needs no key."""

    def get(self, request: Request) -> Response:
        if not fleet.open_workers().filter(warm=True).exists():
            raise ApiError(Code.UNAVAILABLE, "No worker is ready.")
        return Response({"status": "ready"})


class Addresses(View):
    """Where a client should call over TLS. Any key may ask."""

    def authorise(self, action: Action) -> None:
        if self.grant is None:
            super().authorise(action)

    def get(self, request: Request) -> Response:
        return Response({"https": settings.HTTPS_ADDRESS, "grpc": settings.GRPC_ADDRESS})


class Document(APIView):
    """The API's description. It needs no key."""

    def get(self, request: Request) -> Response:
        return Response(openapi.document())
