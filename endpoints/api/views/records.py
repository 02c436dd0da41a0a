"""What has happened: the request log, the audit record and the metrics."""

from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import metrics, models
from endpoints.api.base import View
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_audit_record, show_logged_request
from endpoints.policies.access import Action
from endpoints.services import endpoints, request_log

REQUESTS = Listing(
    "requests",
    each(show_logged_request),
    filters={"deployed_model_id": "deployed_model_id", "verb": "verb"},
    default_order="-pk",
    max_page_size=100,
)
AUDIT = Listing(
    "records",
    each(show_audit_record),
    filters={name: name for name in ("actor", "action", "subject")},
    default_order="-pk",
)


class Requests(View):
    def get(self, request: Request, endpoint: str, **_: str) -> Response:
        rows = endpoints.find(self.parent, endpoint).requests.all()
        return Response(REQUESTS.page(rows, request.query_params))

    def delete(self, request: Request, endpoint: str, **_: str) -> Response:
        request_log.clear(endpoints.find(self.parent, endpoint))
        return Response({})


class Audit(View):
    read_action = Action.ADMINISTER  # It names keys.

    def get(self, request: Request) -> Response:
        return Response(AUDIT.page(models.AuditRecord.objects.all(), request.query_params))


class Metrics(View):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(metrics.render(), metrics.CONTENT_TYPE)
