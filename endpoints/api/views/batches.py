"""Batch prediction jobs."""

from rest_framework.request import Request
from rest_framework.response import Response

from endpoints import models
from endpoints.api import batch_requests
from endpoints.api.base import View, started
from endpoints.api.listing import Listing, each
from endpoints.api.replies import show_batch_job
from endpoints.names import parse_version_name
from endpoints.services import batches

JOBS = Listing(
    "batchPredictionJobs",
    each(show_batch_job),
    filters={"display_name": "display_name", "labels": "labels", "state": "state"},
    orders={name: name for name in ("display_name", "create_time", "update_time")},
    default_order="-pk",
)


class BatchJobs(View):
    def get(self, request: Request, **_: str) -> Response:
        rows = models.BatchJob.objects.filter(**self.parent._asdict()).prefetch_related("shards")
        return Response(JOBS.page(rows, request.query_params))

    def post(self, request: Request, **_: str) -> Response:
        body = batch_requests.BatchJob.read(request.data)
        values = {"display_name": body.pop("displayName"), "labels": body.pop("labels", {})}
        job = batches.create(self.parent, parse_version_name(body["model"]), values, body)
        return Response(show_batch_job(job))


class BatchJob(View):
    def get(self, request: Request, job: str, **_: str) -> Response:
        return Response(show_batch_job(batches.find(self.parent, job)))

    def delete(self, request: Request, job: str, **_: str) -> Response:
        return started(batches.delete(batches.find(self.parent, job), self.api_version))


class CancelBatchJob(View):
    def post(self, request: Request, job: str, **_: str) -> Response:
        batches.cancel(batches.find(self.parent, job))
        return Response({})
