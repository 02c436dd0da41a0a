"""Operations and batch jobs."""

from collections.abc import Sequence
from functools import cached_property

from django.http import HttpRequest, HttpResponse

from endpoints import models
from endpoints.api.replies import show_batch_job
from endpoints.console.filters import short, url
from endpoints.console.pages import Context, Done, ListPage, Page, go_to
from endpoints.errors import not_found
from endpoints.services import batches, cancelling

Kind = models.Operation.Kind


def _subjects(
    operations: Sequence[models.Operation],
) -> list[models.Model | models.Endpoint | None]:
    """What each is about, or None if that does not exist."""
    ids = {short(operation.subject) for operation in operations}
    rows: list[models.Model | models.Endpoint] = [
        *models.Model.objects.filter(model_id__in=ids),
        *models.Endpoint.objects.filter(endpoint_id__in=ids),
    ]
    by_name = {row.name: row for row in rows}
    return [by_name.get(f"{operation.parent}/{operation.subject}") for operation in operations]


class Operations(ListPage):
    template, section = "console/operations.html", "operations"

    def context(self) -> Context:
        rows = self.in_scope(models.Operation.objects.defer("request", "response").order_by("-pk"))
        page = self.paged(rows, "kind", "subject", "error_message")
        return {"page": page, "rows": list(zip(page, _subjects(list(page)), strict=True))}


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
        (subject,) = _subjects([operation])
        if "then" in request.GET and subject and operation.done and operation.error_code is None:
            rest: dict[str, str] = {
                Kind.UPLOAD_MODEL: f"@{result.get('modelVersionId')}",
                Kind.DEPLOY_MODEL: "/try",
            }
            return go_to(request, url(subject) + rest.get(operation.kind, ""))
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
