"""Who may do what: keys, the console's members, and the installation's secrets."""

from django.db import models

from endpoints.models.base import Followed
from endpoints.models.fields import ExactJSONField
from endpoints.policies.access import Grant, Role


class Scoped(models.Model):
    role = models.CharField(max_length=16)
    project = models.CharField(max_length=63, blank=True)
    endpoints = ExactJSONField(default=list)

    class Meta:
        abstract = True

    def grant_to(self, holder: str, rate_limit: int = 0) -> Grant:
        return Grant(Role(self.role), self.project, frozenset(self.endpoints), holder, rate_limit)


class Key(Scoped, Followed):
    name = models.CharField(unique=True, max_length=63)
    digest = models.CharField(unique=True, max_length=64)
    rate_limit = models.PositiveIntegerField(default=0)
    create_time = models.DateTimeField(auto_now_add=True)

    @property
    def grant(self) -> Grant:
        return self.grant_to(f"key {self.name}", self.rate_limit)


class Member(Scoped):
    """What one of Django's users may do in the console."""

    user = models.OneToOneField("auth.User", models.CASCADE, related_name="member")
    key = models.OneToOneField(Key, models.CASCADE, related_name="member", null=True)
    """For a user that a sign-in link made. It has that key's rights while the key lasts."""

    @property
    def grant(self) -> Grant:
        return self.key.grant if self.key else self.grant_to(f"user {self.user.username}")


class SignInLink(models.Model):
    digest = models.CharField(primary_key=True, max_length=64)
    key = models.ForeignKey(Key, models.CASCADE, related_name="links")
    time = models.DateTimeField(auto_now_add=True)


class SignInAttempt(models.Model):
    """One that has not succeeded."""

    name = models.CharField(max_length=150, db_index=True)
    address = models.CharField(max_length=64, db_index=True)
    time = models.DateTimeField(auto_now_add=True)


class Secret(models.Model):
    """What every host must have the same of, such as the key of the certificate authority."""

    name = models.CharField(primary_key=True, max_length=63)
    value = models.TextField()
