"""Keys, users and the audit record."""

from typing import Any

from django.http import HttpResponse

from endpoints import models
from endpoints.api import requests
from endpoints.console.pages import Context, Done, Page
from endpoints.policies.access import Action
from endpoints.services import keys, users


class AdminPage(Page):
    read_action = Action.ADMINISTER

    def scoped(self, *fields: str) -> dict[str, Any]:
        given = {name: self.field(name) or None for name in ("name", "role", "project", *fields)}
        return given | {"endpoints": self.field("endpoints").replace(",", " ").split()}


class Keys(AdminPage):
    template, section = "console/keys.html", "keys"

    def context(self) -> Context:
        return {"page": self.paged(models.Key.objects.order_by("-pk"), "name", "role", "project")}

    def do_create(self) -> HttpResponse:
        """The secret is in this reply alone, and never in the session."""
        key, secret = keys.create(**requests.CreateKey.read(self.scoped("rate_limit")))
        return self.show(self.context() | {"new_key": key, "secret": secret})

    def do_delete(self) -> Done:
        keys.delete(self.field("name"))
        return Done("The key no longer works.")


class Users(AdminPage):
    template, section = "console/users.html", "users"

    def context(self) -> Context:
        rows = users.members().order_by("user__username")
        return {"page": self.paged(rows, "user__username", "role", "project")}

    def do_create(self) -> Done:
        password = self.request.POST.get("password", "")
        member = users.create(**requests.CreateUser.read(self.scoped() | {"password": password}))
        return Done(f"{member.user.username} can sign in.")

    def do_delete(self) -> Done:
        users.delete(self.field("name"))
        return Done("The user is deleted.")


class Audit(AdminPage):
    template, section = "console/audit.html", "audit"

    def context(self) -> Context:
        rows = models.AuditRecord.objects.order_by("-pk")
        return {"page": self.paged(rows, "actor", "action", "subject")}
