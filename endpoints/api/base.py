"""What every view has: a key check, the parent in its URL, and Google's form of errors."""

import errno
import logging
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, JsonResponse
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from endpoints import logs
from endpoints.api.replies import show_operation
from endpoints.errors import ApiError, Code, invalid
from endpoints.models import Operation
from endpoints.names import Parent
from endpoints.policies.access import Action, Grant, authorise
from endpoints.services import audit, keys

logger = logging.getLogger(__name__)


class View(APIView):
    """Reading needs `read_action`. Any other method needs `write_action`."""

    read_action, write_action = Action.READ, Action.ADMINISTER
    read_methods: tuple[str, ...] = ("GET", "HEAD")
    grant: Grant | None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        logs.request_id.set(request.headers.get("X-Request-Id", ""))
        self.grant = keys.grant_of(self.credentials) if self.credentials else None
        audit.actor.set(self.grant.holder if self.grant else "nobody")
        self.authorise(
            self.read_action if request.method in self.read_methods else self.write_action
        )

    def authorise(self, action: Action) -> None:
        authorise(self.grant, action, self.kwargs.get("project"), self.kwargs.get("endpoint"))

    @property
    def credentials(self) -> bytes:
        headers = self.request.headers
        given = (headers.get(name) for name in ("X-Ld-Sk", "Authorization", "X-Goog-Api-Key"))
        return next(filter(None, given), "").encode("latin-1")

    @property
    def parent(self) -> Parent:
        return Parent(self.kwargs["project"], self.kwargs["location"])

    @property
    def api_version(self) -> str:
        return str(self.kwargs["api_version"])

    def query(self, camel: str, snake: str) -> str:
        parameters = self.request.query_params
        return parameters.get(camel) or parameters.get(snake) or ""


def started(operation: Operation) -> Response:
    return Response(show_operation(operation))


def handle_exception(error: Exception, context: dict[str, Any]) -> Response:
    found = as_api_error(error)
    return Response(found.to_json(), found.http_status)


def as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            found = error
        case APIException(status_code=status):
            found = ApiError(Code.of_http_status(status), str(error.detail), status)
        case RecursionError() | RequestDataTooBig():
            found = invalid("The body is too large or nested too deeply.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            found = ApiError(Code.RESOURCE_EXHAUSTED, "The disk is full.", 507)
        case OperationalError() if "disk is full" in str(error) or "No space" in str(error):
            found = ApiError(Code.RESOURCE_EXHAUSTED, "The database's disk is full.", 507)
        case OSError():
            logger.warning("The store failed a request: %s", error)
            found = ApiError(Code.UNAVAILABLE, "The artifact store is not available. Try again.")
        case InterfaceError() | OperationalError():
            logger.warning("The database failed a request: %s", error)
            found = ApiError(Code.UNAVAILABLE, "The database is not available. Try again.")
        case _:
            logger.error("A request failed", exc_info=error)
            found = ApiError(Code.INTERNAL, "Roost failed; control's log has the cause.")
    return found


def no_such_route(request: HttpRequest, exception: Exception) -> JsonResponse:
    error = ApiError(Code.NOT_FOUND, f"There is no route {request.path[:300]}.")
    is_lindorm = request.path.startswith("/v1/ai/")
    return JsonResponse(
        error.to_lindorm() if is_lindorm else error.to_json(), status=error.http_status
    )
