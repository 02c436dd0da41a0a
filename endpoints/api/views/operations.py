"""Operations: reading, waiting for and cancelling them."""

from django.db.models import QuerySet
from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import models
from endpoints.api import requests
from endpoints.api.base import View
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_operation
from endpoints.errors import not_found
from endpoints.services import cancelling, operations

OPERATIONS = Listing(
    "operations", each(show_operation), filters={"done": "done"}, default_order="-pk"
)
MAX_WAIT_S = 30


class OperationsView(View):
    def rows(self) -> QuerySet[models.Operation]:
        rows = models.Operation.objects.filter(**self.parent._asdict())
        for kind in ("endpoint", "model"):
            if subject_id := self.kwargs.get(kind):
                rows = rows.filter(subject=f"{kind}s/{subject_id}")
        return rows

    def find(self) -> models.Operation:
        if not (operation := self.rows().filter(operation_id=self.kwargs["operation"]).first()):
            raise not_found(f"Operation {self.kwargs['operation']}")
        return operation

    def shown(self, wait_s: float) -> Response:
        operations.wait(operation := self.find(), min(wait_s, MAX_WAIT_S))
        return Response(show_operation(operation))


class Operations(OperationsView):
    def get(self, request: Request, **_: str) -> Response:
        return Response(OPERATIONS.page(self.rows(), request.query_params))


class Operation(OperationsView):
    def get(self, request: Request, **_: str) -> Response:
        # Google's SDK polls under /ui and then sleeps for seconds. Holding the poll spares that.
        return self.shown(wait_s=MAX_WAIT_S if self.api_version == "ui" else 0)


class WaitOperation(OperationsView):
    read_methods = ("POST",)

    def post(self, request: Request, **_: str) -> Response:
        timeout = self.query("timeout", "timeout")
        body = requests.WaitOperation.read({"timeout": timeout} if timeout else request.data)
        return self.shown(wait_s=body["timeout"])


class CancelOperation(OperationsView):
    def post(self, request: Request, **_: str) -> Response:
        cancelling.cancel(self.find())
        return Response({})
