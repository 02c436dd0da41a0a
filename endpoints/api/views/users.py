"""The console's users, and links that sign in to it."""

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints.api import requests
from endpoints.api.base import View
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_user
from endpoints.policies.access import Action
from endpoints.services import users

USERS = Listing("users", each(show_user))


class Users(View):
    read_action = Action.ADMINISTER

    def get(self, request: Request) -> Response:
        return Response(USERS.page(users.members(), request.query_params))

    def post(self, request: Request) -> Response:
        return Response(show_user(users.create(**requests.CreateUser.read(request.data))))


class User(View):
    def patch(self, request: Request, name: str) -> Response:
        return Response(
            show_user(users.set_password(name, **requests.SetPassword.read(request.data)))
        )

    def delete(self, request: Request, name: str) -> Response:
        users.delete(name)
        return Response({})


class SignInLinks(View):
    """Any key may ask, since the link has no more rights than the key."""

    def authorise(self, action: Action) -> None:
        if self.grant is None:
            super().authorise(action)

    def post(self, request: Request) -> Response:
        return Response({"path": f"/console/enter/{users.new_link(self.credentials)}"})
