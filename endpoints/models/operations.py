"""Long work that a client can poll."""

from django.db import models

from endpoints.models.base import Resource
from endpoints.models.fields import ExactJSONField, MessageField
from endpoints.models.fleet import Worker
from endpoints.models.serving import DeployedModel
from endpoints.names import new_id


class Operation(Resource):
    class Kind(models.TextChoices):
        """Each value is the name of Vertex's method."""

        UPLOAD_MODEL = "UploadModel"
        DELETE_MODEL = "DeleteModel"
        DELETE_MODEL_VERSION = "DeleteModelVersion"
        CREATE_ENDPOINT = "CreateEndpoint"
        DELETE_ENDPOINT = "DeleteEndpoint"
        DEPLOY_MODEL = "DeployModel"
        MUTATE_DEPLOYED_MODEL = "MutateDeployedModel"
        UNDEPLOY_MODEL = "UndeployModel"
        DELETE_BATCH_JOB = "DeleteBatchPredictionJob"

    operation_id = models.CharField(unique=True, max_length=19, default=new_id)
    kind = models.CharField(max_length=32, choices=Kind)
    subject = models.CharField(max_length=80)
    """What it is about, within its parent: "models/ID", "endpoints/ID" or nothing."""
    api_version = models.CharField(max_length=8, default="v1")
    """Google's SDK wants the result typed in the version that asked."""
    request = ExactJSONField(default=dict)
    deployed_model = models.ForeignKey(
        DeployedModel, models.SET_NULL, related_name="operations", null=True
    )

    worker = models.ForeignKey(Worker, models.SET_NULL, related_name="operations", null=True)
    attempts = models.PositiveIntegerField(default=0)
    awaited_revision = models.PositiveBigIntegerField(null=True)
    """Set when all that is left is for the gateways to serve this revision."""

    done = models.BooleanField(default=False, db_index=True)
    response = ExactJSONField(default=dict)
    error_code = models.PositiveSmallIntegerField(null=True)
    error_message = MessageField(blank=True)

    @property
    def state(self) -> str:
        return "running" if not self.done else "done" if self.error_code is None else "failed"

    @property
    def name(self) -> str:
        return "/".join(
            filter(None, (str(self.parent), self.subject, "operations", self.operation_id))
        )
