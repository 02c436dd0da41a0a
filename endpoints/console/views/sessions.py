"""Signing in and out."""

from django.contrib import auth
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views import View

from endpoints.errors import ApiError
from endpoints.services import users


def _form(request: HttpRequest, error: ApiError | None = None) -> HttpResponse:
    context = {"error": error, "name": request.POST.get("name", ""), "next": _next(request)}
    return render(
        request, "console/sign_in.html", context, status=error.http_status if error else 200
    )


def _next(request: HttpRequest) -> str:
    asked = request.POST.get("next") or request.GET.get("next", "")
    return asked if asked.startswith("/console/") and asked.isprintable() else "/console/"


def _admit(request: HttpRequest, user: User) -> HttpResponse:
    auth.login(request, user)
    return redirect(_next(request))


class SignIn(View):
    def get(self, request: HttpRequest) -> HttpResponse:
        return _form(request)

    def post(self, request: HttpRequest) -> HttpResponse:
        name, password = (request.POST.get(field, "") for field in ("name", "password"))
        try:
            user = users.by_password(
                name.strip(), password, request.headers.get("X-Forwarded-For", "")
            )
        except ApiError as error:
            return _form(request, error)
        return _admit(request, user)


class Enter(View):
    http_method_names = ["get"]  # Not HEAD, by which a link's preview would use it up.

    def get(self, request: HttpRequest, secret: str) -> HttpResponse:
        try:
            return _admit(request, users.by_link(secret))
        except ApiError as error:
            return _form(request, error)


class SignOut(View):
    def post(self, request: HttpRequest) -> HttpResponse:
        auth.logout(request)
        return redirect("/console/sign-in")
