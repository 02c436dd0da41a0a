"""A real `roost up` on free ports, and the ways a user reaches it."""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.services import fresh_settings
from tests.support.waiting import eventually, free_port

ROOST = str(Path(sys.executable).with_name("roost"))
PARENT = "projects/default/locations/us-central1"


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Installation:
    def __init__(self, home, **settings):
        self.home = Path(home)
        self.log = self.home.with_suffix(".log")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ROOST_", "DJANGO_"))}
        self.environment = inherited | {"ROOST_HOME": str(home)} | fresh_settings() | settings
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self, *options, command=("up", "--port=0", "--tls-port=0")):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [ROOST, *command, *options],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        eventually(lambda: "Its home" in self.log.read_text() or self.process.poll(), 600)
        assert self.process.poll() is None, self.log.read_text()
        self.home = Path(re.search("Its home is (.*)", self.log.read_text())[1])
        self.url = (self.home / "url").read_text()
        self.port = int(self.url.rpartition(":")[2])
        self.token = self.environment.get("ROOST_TOKEN") or (self.home / "token").read_text()
        self.http = self.client(self.token)
        return self

    def start_tfserving(self, *flags):
        self.grpc_port = free_port()
        ports = f"--port={self.grpc_port}", f"--rest_api_port={free_port()}"
        return self.start(*flags, command=("tfserving", *ports))

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(60)

    def client(self, token=None):
        return httpx.Client(
            base_url=f"{self.url}/v1/{PARENT}/",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=90,
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
        )

    def processes(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def find_process(self, argument):
        """The first live process with this word on its command line."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if argument in process.cmdline():
                    return process
        return None

    def run(self, *arguments, stdin="", **environment):
        return subprocess.run(
            [ROOST, *map(str, arguments)],
            env=self.environment | environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def run_json(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def call(self, method, path, body=None, **query):
        reply = self.http.request(method, path, json=body, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def wait(self, operation):
        while not operation["done"]:
            operation = self.call("POST", f"{self.url}/v1/{operation['name']}:wait")
        return operation

    def finish(self, operation):
        operation = self.wait(operation)
        assert "error" not in operation, operation["error"]["message"]
        return operation["response"]

    def start_upload(self, path, **fields):
        model = {"displayName": "model", "artifactUri": Path(path).as_uri(), **fields}
        return self.call("POST", "./models:upload", {"model": model})

    def upload(self, path, **fields):
        result = self.finish(self.start_upload(path, **fields))
        return f"{result['model']}@{result['modelVersionId']}"

    def create_endpoint(self, **fields):
        name = unique("e")
        self.finish(
            self.call("POST", "endpoints", {"displayName": name, **fields}, endpointId=name)
        )
        return name

    def start_deploy(self, endpoint, version, split=None, replicas=1, **resources):
        resources = {"minReplicaCount": replicas, **resources}
        deployed = {"model": version, "dedicatedResources": resources}
        request = {
            "deployedModel": deployed,
            "trafficSplit": {"0": 100} if split is None else split,
        }
        return self.call("POST", f"endpoints/{endpoint}:deployModel", request)

    def deploy(self, *arguments, **options):
        return self.finish(self.start_deploy(*arguments, **options))["deployedModel"]["id"]

    def serve(self, version, replicas=1, **endpoint_fields):
        endpoint = self.create_endpoint(**endpoint_fields)
        self.deploy(endpoint, version, replicas=replicas)
        return endpoint

    def serve_sleepily(self, version, idle_s=1, **resources):
        endpoint, spec = self.create_endpoint(), {"idleScaledownPeriod": f"{idle_s}s"}
        self.deploy(endpoint, version, replicas=0, scaleToZeroSpec=spec, **resources)
        return endpoint

    def update(self, endpoint, **fields):
        return self.call("PATCH", f"endpoints/{endpoint}", fields, updateMask=",".join(fields))

    def set_split(self, endpoint, split):
        return self.update(endpoint, trafficSplit=split)

    def replicas(self, endpoint, field="state"):
        return [replica[field] for replica in self.deployed_model(endpoint)["replicas"]]

    def undeploy(self, endpoint, deployed_id):
        request = {"deployedModelId": deployed_id}
        self.finish(self.call("POST", f"endpoints/{endpoint}:undeployModel", request))

    def deployed_model(self, endpoint):
        (deployed,) = self.call("GET", f"endpoints/{endpoint}")["deployedModels"]
        return deployed

    def logs(self, endpoint):
        lines = self.call("GET", f"endpoints/{endpoint}/logs")["lines"]
        return "\n".join(line["text"] for line in lines)

    def ask(self, endpoint, instances, method=None, headers=None):
        body = {"instances": instances} | ({"parameters": {"method": method}} if method else {})
        path = f"endpoints/{endpoint}:predict"
        return self.http.post(path, content=json.dumps(body), headers=headers)

    def predict(self, *arguments, **options):
        reply = self.ask(*arguments, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]
