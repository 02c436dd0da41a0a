from django.db import models

from endpoints.policies.access import Grant, Role


class Key(models.Model):
    name = models.CharField(unique=True, max_length=63)
    digest = models.CharField(unique=True, max_length=64)
    role = models.CharField(max_length=16)
    project = models.CharField(max_length=63, blank=True)
    endpoints = models.JSONField(default=list)
    create_time = models.DateTimeField(auto_now_add=True)

    @property
    def grant(self) -> Grant:
        return Grant(Role(self.role), self.project, frozenset(self.endpoints))
