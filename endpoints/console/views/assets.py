import hashlib
from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.cache import get_conditional_response
from django.views import View

from endpoints.console.pages import Context, Page
from endpoints.errors import not_found
from endpoints.policies.access import Action

_FOLDER = Path(__file__).parents[1] / "static"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(View):
    def get(self, request: HttpRequest, file: str) -> HttpResponse | None:
        if not (path := _FOLDER / file[:100]).is_file():
            raise not_found("That file")
        etag = f'"{hashlib.sha256(content := path.read_bytes()).hexdigest()[:16]}"'
        headers = {"ETag": etag, "Cache-Control": "max-age=300"}
        response = HttpResponse(content, f"{_TYPES[path.suffix]}; charset=utf-8", headers=headers)
        return get_conditional_response(request, etag, response=response)


class Missing(Page):
    def authorise(self, action: Action) -> None:
        """Anyone who is signed in may learn that."""

    def context(self) -> Context:
        raise not_found("That page")


def to_console(request: HttpRequest) -> HttpResponse:
    return redirect("/console/")
