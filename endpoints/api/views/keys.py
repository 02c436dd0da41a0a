"""Keys, which are Roost's addition to the API."""

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import models
from endpoints.api import requests
from endpoints.api.base import View
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_key
from endpoints.policies.access import Action
from endpoints.services import keys

KEYS = Listing("keys", each(show_key))


class Keys(View):
    read_action = Action.ADMINISTER

    def get(self, request: Request) -> Response:
        return Response(KEYS.page(models.Key.objects.all(), request.query_params))

    def post(self, request: Request) -> Response:
        key, secret = keys.create(**requests.CreateKey.read(request.data))
        return Response(show_key(key) | {"secret": secret})


class Key(View):
    def patch(self, request: Request, name: str) -> Response:
        return Response(
            show_key(keys.set_rate_limit(name, **requests.UpdateKey.read(request.data)))
        )

    def delete(self, request: Request, name: str) -> Response:
        keys.delete(name)
        return Response({})
