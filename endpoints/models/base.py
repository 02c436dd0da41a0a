"""The revision, and what most tables have in common."""

from typing import Any

from django.db import models

from endpoints.names import Parent


class Revision(models.Model):
    """One row, whose number rises with every change that another process must act on."""

    number = models.PositiveBigIntegerField(default=0)


CURRENT_REVISION = models.Subquery(Revision.objects.values("number"))


class Followed(models.Model):
    """Other processes keep a copy of these rows, and read again only those that have changed."""

    revision = models.PositiveBigIntegerField(default=0, db_index=True)

    class Meta:
        abstract = True

    def save(self, **options: Any) -> None:
        self.revision = CURRENT_REVISION
        super().save(**options)


class Timestamped(models.Model):
    create_time = models.DateTimeField(auto_now_add=True)
    update_time = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True

    @property
    def etag(self) -> str:
        return f"{round(self.update_time.timestamp() * 1e6):x}"


class Resource(Timestamped):
    """Something that lives under `projects/P/locations/L`."""

    project = models.CharField(max_length=63)
    location = models.CharField(max_length=63)

    class Meta:
        abstract = True

    @property
    def parent(self) -> Parent:
        return Parent(self.project, self.location)
