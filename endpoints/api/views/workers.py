"""Workers, and draining them."""

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints.api.base import View
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_worker
from endpoints.errors import not_found
from endpoints.services import fleet

WORKERS = Listing("workers", each(show_worker), default_order="name")


def _shown(name: str) -> Response:
    if not (worker := fleet.workers_in_use().filter(name=name).first()):
        raise not_found(f"Worker {name}")
    return Response(show_worker(worker))


class Workers(View):
    def get(self, request: Request) -> Response:
        return Response(WORKERS.page(fleet.workers_in_use(), request.query_params))


class Worker(View):
    def get(self, request: Request, name: str) -> Response:
        return _shown(name)


class Drain(View):
    def post(self, request: Request, name: str) -> Response:
        fleet.drain_worker(name, True)
        return _shown(name)


class Resume(View):
    def post(self, request: Request, name: str) -> Response:
        fleet.drain_worker(name, False)
        return _shown(name)
