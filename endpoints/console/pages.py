"""What every page has: a signed-in member, protection, and one way to act and to fail."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.paginator import Page as Slice
from django.core.paginator import Paginator
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.csrf import CsrfViewMiddleware
from django.shortcuts import redirect, render
from django.utils.decorators import decorator_from_middleware
from django.views import View

from endpoints import logs
from endpoints.api.base import as_api_error
from endpoints.errors import ApiError, Code, invalid
from endpoints.models import Member
from endpoints.names import Parent
from endpoints.policies.access import Action, Grant, authorise
from endpoints.services import audit

PAGE_SIZE = 25

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}

M = TypeVar("M", bound=Model)
Context = dict[str, Any]
Handler = Callable[..., HttpResponseBase]


class Done(NamedTuple):
    """How an action ends: what to tell the member, and where to go if not to the same page."""

    message: str = ""
    url: str = ""


def protected(view: Handler) -> Handler:
    inner: Any = view
    for middleware in (CsrfViewMiddleware, AuthenticationMiddleware, SessionMiddleware):
        inner = decorator_from_middleware(middleware)(inner)

    def outer(request: HttpRequest, **arguments: str) -> HttpResponseBase:
        logs.request_id.set(request.headers.get("X-Request-Id", ""))
        try:
            response: HttpResponseBase = inner(request, **arguments)
        except Exception as error:
            response = failure(request, as_api_error(error))
        for name, value in (_HEADERS | {"Cache-Control": "no-store"}).items():
            response.setdefault(name, value)
        for cookie in response.cookies.values():
            cookie["secure"] = request.is_secure()
        return response

    return outer


def failure(request: HttpRequest, error: ApiError, **context: Any) -> HttpResponse:
    """For a script it is the sentence alone, so that the page keeps what was typed into it."""
    if "HX-Request" in request.headers:
        return HttpResponse(error.message, "text/plain; charset=utf-8", error.http_status)
    return render(
        request, "console/error.html", context | {"error": error}, status=error.http_status
    )


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = "This form is out of date, or is from another site. Reload the page and try again."
    return failure(request, ApiError(Code.PERMISSION_DENIED, message))


def go_to(request: HttpRequest, url: str) -> HttpResponse:
    if "HX-Request" in request.headers:
        return HttpResponse(headers={"HX-Redirect": url})
    return redirect(url)


class Page(View):
    """GET renders `template` with `context()`. A POST's field `do` names a `do_` method."""

    template: str
    section = ""
    read_action = Action.READ
    write_action = Action.ADMINISTER
    grant: Grant

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        members = Member.objects.select_related("key", "user")
        if not (member := request.user.pk and members.filter(user=request.user.pk).first()):
            return go_to(
                request, f"/console/sign-in?{urlencode({'next': request.get_full_path()})}"
            )
        self.grant = member.grant
        audit.actor.set(self.grant.holder)
        try:
            self.authorise(self.write_action if request.method == "POST" else self.read_action)
            return super().dispatch(request, *args, **kwargs)
        except ApiError as error:
            return failure(request, error, **self._frame())

    def authorise(self, action: Action) -> None:
        authorise(self.grant, action, self.kwargs.get("project"), self.kwargs.get("endpoint"))

    def may(self, action: Action, project: str | None = None, endpoint: str | None = None) -> bool:
        try:
            authorise(self.grant, action, project, endpoint)
        except ApiError:
            return False
        return True

    @property
    def parent(self) -> Parent:
        return Parent(self.kwargs["project"], self.kwargs["location"])

    def context(self) -> Context:
        return {}

    def get(self, request: HttpRequest, **_: str) -> HttpResponse:
        return self.show(self.context())

    def show(self, context: Context, template: str = "") -> HttpResponse:
        if "HX-Request" not in self.request.headers:
            context = context | {"message": self.request.session.pop("message", "")}
        return render(self.request, template or self.template, self._frame() | context)

    def _frame(self) -> Context:
        project = self.grant.project or None
        return {
            "section": self.section,
            "grant": self.grant,
            "is_admin": self.may(Action.ADMINISTER),
            "reads_all": self.may(Action.READ),
            "reads_project": self.may(Action.READ, project),
            "reads_endpoints": self.may(Action.READ, project, self.grant.any_endpoint),
            "query": self.request.GET,
            "path": self.request.get_full_path(),
        }

    def post(self, request: HttpRequest, **_: str) -> HttpResponse:
        if not (act := getattr(self, f"do_{request.POST.get('do')}", None)):
            raise invalid("This page has no such action.")
        if isinstance(done := act(), HttpResponse):
            return done
        request.session["message"] = done.message
        return go_to(request, done.url or request.get_full_path())

    def field(self, name: str) -> str:
        return self.request.POST.get(name, "").replace("\0", "").strip()

    @property
    def searched(self) -> str:
        return self.request.GET.get("q", "").replace("\0", "")[:200]

    def paged(self, rows: QuerySet[M], *searched: str) -> "Slice[M]":
        for word in self.searched.split()[:8]:
            rows = rows.filter(reduce(or_, (Q(**{f"{f}__icontains": word}) for f in searched)))
        return Paginator(rows, PAGE_SIZE).get_page(self.request.GET.get("page"))


class ListPage(Page):
    """It spans projects, and shows a member with a scope only what is in it."""

    project_field = "project"
    endpoint_field = ""
    """If a member whose scope is some endpoints may see the list at all."""

    def authorise(self, action: Action) -> None:
        any_in_scope = self.grant.any_endpoint if self.endpoint_field else None
        authorise(self.grant, action, self.grant.project or None, any_in_scope)

    def in_scope(self, rows: QuerySet[M]) -> QuerySet[M]:
        if self.grant.project:
            rows = rows.filter(**{self.project_field: self.grant.project})
        if self.grant.endpoints:
            rows = rows.filter(**{f"{self.endpoint_field}__in": self.grant.endpoints})
        return rows
