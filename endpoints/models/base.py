from django.db import models

from endpoints.names import Parent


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
