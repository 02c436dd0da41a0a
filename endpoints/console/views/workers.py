"""The list of workers, and the page of one."""

from functools import cached_property
from typing import Any

from endpoints import models
from endpoints.api.replies import show_worker
from endpoints.console.pages import Context, Done, Page
from endpoints.console.views.endpoints import LOG_LINES
from endpoints.errors import not_found
from endpoints.services import fleet


class Workers(Page):
    template, section = "console/workers.html", "workers"

    def context(self) -> Context:
        page = self.paged(fleet.workers_in_use().order_by("name"), "name")
        return {"page": page, "workers": [show_worker(row) | {"row": row} for row in page]}


class Worker(Page):
    template, section = "console/worker.html", "workers"

    @cached_property
    def worker(self) -> Any:
        if not (found := fleet.workers_in_use().filter(pk=self.kwargs["worker"]).first()):
            raise not_found("That worker")
        return found

    def context(self) -> Context:
        replicas = self.worker.replicas.select_related(
            "deployed_model__endpoint", "deployed_model__version__model"
        )
        page = self.paged(
            replicas.order_by("-state", "-pk"), "deployed_model__endpoint__endpoint_id", "state"
        )
        lines = models.LogLine.objects.filter(
            endpoint__in=[replica.deployed_model.endpoint_id for replica in page],
            replica_id__in=[replica.pk for replica in page],
        )
        return {
            "worker": show_worker(self.worker) | {"row": self.worker},
            "page": page,
            "lines": list(lines.order_by("-pk")[:LOG_LINES])[::-1],
        }

    def do_drain(self) -> Done:
        fleet.drain_worker(self.worker.name, True)
        return Done("Its replicas move to other workers, as far as those have room.")

    def do_resume(self) -> Done:
        fleet.drain_worker(self.worker.name, False)
        return Done("It takes work again.")
