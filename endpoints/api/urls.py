"""The routes that control answers. Calls to models never come here: the gateway answers them."""

from django.urls import URLPattern, re_path
from rest_framework.views import APIView

from endpoints.api.views import (
    batches,
    endpoints,
    health,
    keys,
    lindorm,
    models,
    operations,
    records,
    rollouts,
    storage,
    users,
    workers,
)
from endpoints.names import ID

_PLACE = rf"projects/(?P<project>{ID})/locations/(?P<location>{ID})"
_PARENT = rf"(?P<api_version>v1|v1beta1)/{_PLACE}"
_MODEL = rf"{_PARENT}/models/(?P<model>{ID})(?:@(?P<version>[\w.-]+))?"
_ENDPOINT = rf"{_PARENT}/endpoints/(?P<endpoint>{ID})"
_ROLLOUT = rf"{_ENDPOINT}/rollouts/(?P<rollout>[0-9]+)"
_WORKER = r"v1/workers/(?P<name>[^/:\0]+)"
_JOB = rf"{_PARENT}/batchPredictionJobs/(?P<job>[0-9]+)"
_BUCKET = rf"storage/v1/b/(?P<bucket>{ID})"
_OPERATIONS = (
    rf"(?P<api_version>v1|v1beta1|ui)/{_PLACE}"
    rf"(?:/endpoints/(?P<endpoint>{ID})|/models/(?P<model>{ID}))?/operations"
)


def _route(path: str, view: type[APIView]) -> URLPattern:
    return re_path(rf"^{path}\Z", view.as_view())


urlpatterns = [
    _route(rf"{_PARENT}/models", models.Models),
    _route(rf"{_PARENT}/models:upload", models.Upload),
    _route(_MODEL, models.Model),
    _route(rf"{_MODEL}:listVersions", models.ListVersions),
    _route(rf"{_MODEL}:mergeVersionAliases", models.MergeVersionAliases),
    _route(rf"{_MODEL}:deleteVersion", models.DeleteVersion),
    _route(rf"{_PARENT}/endpoints", endpoints.Endpoints),
    _route(_ENDPOINT, endpoints.Endpoint),
    _route(rf"{_ENDPOINT}:deployModel", endpoints.DeployModel),
    _route(rf"{_ENDPOINT}:mutateDeployedModel", endpoints.MutateDeployedModel),
    _route(rf"{_ENDPOINT}:undeployModel", endpoints.UndeployModel),
    _route(rf"{_ENDPOINT}:undo", endpoints.Undo),
    _route(rf"{_ENDPOINT}/logs", endpoints.Logs),
    _route(rf"{_ENDPOINT}/requests", records.Requests),
    _route(rf"{_ENDPOINT}/rollouts", rollouts.Rollouts),
    _route(_ROLLOUT, rollouts.Rollout),
    _route(rf"{_ROLLOUT}:promote", rollouts.Promote),
    _route(rf"{_ROLLOUT}:rollBack", rollouts.RollBack),
    _route(rf"{_PARENT}/batchPredictionJobs", batches.BatchJobs),
    _route(_JOB, batches.BatchJob),
    _route(rf"{_JOB}:cancel", batches.CancelBatchJob),
    _route(_OPERATIONS, operations.Operations),
    _route(rf"{_OPERATIONS}/(?P<operation>[0-9]+)", operations.Operation),
    _route(rf"{_OPERATIONS}/(?P<operation>[0-9]+):wait", operations.WaitOperation),
    _route(rf"{_OPERATIONS}/(?P<operation>[0-9]+):cancel", operations.CancelOperation),
    _route(r"v1/ai/models/create", lindorm.Create),
    _route(r"v1/ai/models/list", lindorm.List),
    _route(rf"v1/ai/models/(?P<name>{ID})/status", lindorm.Status),
    _route(rf"v1/ai/models/(?P<name>{ID})/update_config", lindorm.UpdateConfig),
    _route(rf"v1/ai/models/(?P<name>{ID})/drop", lindorm.Drop),
    _route(r"v1/keys", keys.Keys),
    _route(rf"v1/keys/(?P<name>{ID})", keys.Key),
    _route(r"v1/users", users.Users),
    _route(r"v1/users/(?P<name>[\w.@+-]+)", users.User),
    _route(r"v1/signInLinks", users.SignInLinks),
    _route(r"v1/workers", workers.Workers),
    _route(_WORKER, workers.Worker),
    _route(rf"{_WORKER}:drain", workers.Drain),
    _route(rf"{_WORKER}:resume", workers.Resume),
    _route(r"v1/audit", records.Audit),
    _route(r"metrics", records.Metrics),
    _route(r"v1/addresses", health.Addresses),
    _route(r"storage/v1/b", storage.Buckets),
    _route(_BUCKET, storage.Bucket),
    _route(rf"{_BUCKET}/o", storage.Objects),
    _route(rf"(?:download/)?{_BUCKET}/o/(?P<name>.+)", storage.Object),
    _route(rf"upload/{_BUCKET}/o", storage.UploadObject),
    _route(r"openapi\.json", health.Document),
    _route(r"readyz", health.Ready),
]
