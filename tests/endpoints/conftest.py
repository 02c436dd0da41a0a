"""The control plane in this process, with the worker's part played by the test."""

import pytest
from rest_framework.test import APIClient

from endpoints import artifacts
from endpoints.controller import Controller
from endpoints.models import Operation, Replica
from endpoints.services import fleet, imports, keys
from roost.gateway.routes import Reader
from tests.support.installation import PARENT

SIGNATURE = {"layout": "columns", "inputs": [{"name": "x", "dtype": "float64"}], "methods": {}}


class Api:
    def __init__(self):
        self.token = keys.create("root", "admin")[1]
        self.worker = self.add_worker("worker")
        self.controller = Controller("test", "nowhere")
        self._routes, self._endpoints = Reader(), {}

    def add_worker(self, name, memory_mb=1000):
        return fleet.register_worker(name, 2, memory_mb, door="nowhere")

    def check_routes(self):
        """A gateway that reads only what has changed must have what a new one would."""
        self._endpoints |= self._routes.read().endpoints
        assert {pk: row for pk, row in self._endpoints.items() if row} == Reader().read().endpoints

    def send(self, method, path, body=None, token=None):
        url = path if path.startswith("/") else f"/v1/{PARENT}/{path}"
        call = getattr(APIClient(), method.lower())
        key = {"HTTP_AUTHORIZATION": f"Bearer {self.token if token is None else token}"}
        return call(url, **key) if body is None else call(url, body, format="json", **key)

    def __call__(self, *request):
        reply = self.send(*request)
        assert reply.status_code == 200, reply.content
        self.check_routes()
        return reply.json()

    def error(self, *request):
        error = self.send(*request).json()["error"]
        return f"{error['status']}: {error['message']}"

    def start_upload(self, model_id, add=False, **fields):
        name = {"parentModel": f"{PARENT}/models/{model_id}"} if add else {"modelId": model_id}
        model = {"displayName": model_id, "artifactUri": "file:///model", **fields}
        self("POST", "models:upload", {"model": model, **name})
        return Operation.objects.latest("pk")

    def finish_import(self, operation, content="weights"):
        with artifacts.scratch(operation.operation_id) as scratch:
            (scratch / "artifact").mkdir()
            (scratch / "artifact/model").write_text(content)
            imports.finish(
                operation,
                imports.Imported(
                    scratch / "artifact", None, {"signature": SIGNATURE, "memory_mb": 100}
                ),
            )

    def upload(self, *arguments, content="weights", **fields):
        operation = self.start_upload(*arguments, **fields)
        self.finish_import(imports.claim(operation.pk, self.worker.pk), content)

    def create_endpoint(self, name, **fields):
        return self("POST", f"endpoints?endpointId={name}", {"displayName": name, **fields})

    def start_deploy(self, endpoint, model, deployed_id, split=None):
        deployed = {"id": deployed_id, "model": f"{PARENT}/models/{model}"}
        request = {"deployedModel": deployed, "trafficSplit": split}
        return self("POST", f"endpoints/{endpoint}:deployModel", request)

    def start_job(self, model):
        job = {
            "displayName": model,
            "model": f"{PARENT}/models/{model}",
            "inputConfig": {"instancesFormat": "jsonl", "gcsSource": {"uris": ["gs://b/in"]}},
            "outputConfig": {
                "predictionsFormat": "jsonl",
                "gcsDestination": {"outputUriPrefix": "gs://b"},
            },
        }
        return self("POST", "batchPredictionJobs", job)["name"]

    def settle(self, **status):
        """Run the controller, with every new replica reporting `status`."""
        for _ in range(4):
            fleet.report_worker(self.worker, warm=True)  # Else a slow test would outlive it.
            self.controller.tick()
            self.check_routes()
            new = Replica.objects.filter(state="starting").values_list("pk", flat=True)
            retired = Replica.objects.exclude(retired_revision=None).values_list("pk", flat=True)
            fleet.report_replicas(dict.fromkeys(new, status or {"state": "ready"}), list(retired))
            self.check_routes()

    def deploy(self, *arguments):
        operation = self.start_deploy(*arguments)
        self.settle()
        return self("GET", f"/v1/{operation['name']}")


@pytest.fixture
def api(db, settings, tmp_path_factory):
    settings.ARTIFACTS = tmp_path_factory.mktemp("artifacts")
    settings.SOCKETS = tmp_path_factory.mktemp("s")
    return Api()
