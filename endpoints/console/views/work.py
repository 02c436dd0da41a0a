"""Operations and batch jobs."""

from functools import cached_property

from django.http import HttpRequest, HttpResponse

from endpoints import models
from endpoints.api.replies import show_batch_job
from endpoints.console.filters import url
from endpoints.console.pages import Context, Done, ListPage, Page, go_to
from endpoints.errors import not_found
from endpoints.services import batches, cancelling

Kind = models.Operation.Kind


class Operations(ListPage):
    template, section = "console/operations.html", "operations"

    def context(self) -> Context:
        rows = self.in_scope(models.Operation.objects.defer("request", "response").order_by("-pk"))
        return {"page": self.paged(rows, "kind", "subject", "error_message")}


class Operation(Page):
    template, section = "console/operation.html", "operations"

    @cached_property
    def operation(self) -> models.Operation:
        found = models.Operation.objects.filter(operation_id=self.kwargs["operation"]).first()
        if not found or url(found) != self.request.path:
            raise not_found("That operation")
        return found

    def get(self, request: HttpRequest, **_: str) -> HttpResponse:
        operation, result = self.operation, self.operation.response
        subject = url(f"{operation.parent}/{operation.subject}")
        if "then" in request.GET and operation.done and operation.error_code is None:
            rest: dict[str, str] = {
                Kind.UPLOAD_MODEL: f"@{result.get('modelVersionId')}",
                Kind.DEPLOY_MODEL: "/try",
            }
            return go_to(request, subject + rest.get(operation.kind, ""))
        return self.show({"operation": operation, "subject": subject})

    def do_cancel(self) -> Done:
        cancelling.cancel(self.operation)
        return Done()


def _progress(job: models.BatchJob) -> Context:
    shown = show_batch_job(job)
    counts = {name: int(count) for name, count in shown["completionStats"].items()}
    return {"row": job, "shown": shown, "counts": counts, "is_active": job.state in job.ACTIVE}


class Jobs(ListPage):
    template, section = "console/jobs.html", "jobs"

    def context(self) -> Context:
        rows = self.in_scope(models.BatchJob.objects.prefetch_related("shards").order_by("-pk"))
        page = self.paged(rows, "display_name", "job_id", "state")
        return {"page": page, "jobs": list(map(_progress, page))}


class Job(Page):
    template, section = "console/job.html", "jobs"

    def context(self) -> Context:
        return {"job": _progress(batches.find(self.parent, self.kwargs["job"]))}

    def do_cancel(self) -> Done:
        batches.cancel(batches.find(self.parent, self.kwargs["job"]))
        return Done("It is cancelled. The shards that were done stay.")
