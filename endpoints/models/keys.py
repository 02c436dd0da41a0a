from django.db import models

from endpoints.models.base import Followed
from endpoints.policies.access import Grant, Role


class Key(Followed):
    name = models.CharField(unique=True, max_length=63)
    digest = models.CharField(unique=True, max_length=64)
    role = models.CharField(max_length=16)
    project = models.CharField(max_length=63, blank=True)
    endpoints = models.JSONField(default=list)
    rate_limit = models.PositiveIntegerField(default=0)
    create_time = models.DateTimeField(auto_now_add=True)

    @property
    def grant(self) -> Grant:
        scope = self.project, frozenset(self.endpoints)
        return Grant(Role(self.role), *scope, self.name, self.rate_limit)


class Secret(models.Model):
    """What every host must have the same of, such as the key of the certificate authority."""

    name = models.CharField(primary_key=True, max_length=63)
    value = models.TextField()
