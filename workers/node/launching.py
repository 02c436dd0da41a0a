"""How a version is started, as a replica of a deployed model or of a batch job."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

from django.conf import settings
from msgspec import convert
from msgspec.structs import replace

from endpoints import artifacts, containers
from endpoints.models import DeployedModel, Version
from workers.errors import Unservable
from workers.explain.spec import Spec, read
from workers.node import environments
from workers.node.children import OWN_PYTHON, Launch, Python, WarmParent, spawn
from workers.node.environments import Environment
from workers.orders import Serve, Source
from workers.servers.spec import ContainerSpec, Server
from workers.signature import Signature

SERVER = "server"
"""The runtime of a version that has a server of its own."""

ENGINE_TIMEOUT_S = 10
_ENGINE_VARIABLES = ("CONTAINER", "DBUS_SESSION_", "DOCKER_", "REGISTRY_AUTH_FILE", "XDG_")


def scratch_of(worker_pk: int) -> Path:
    """Where a worker's replicas each have a folder to work in."""
    return Path(settings.SCRATCH, str(worker_pk))


def if_ready(version: Version) -> Python | None:
    """The Python to run a version in, if its files and its environment are on this host."""
    if not all(map(artifacts.is_at_hand, _digests(version))):
        return None
    return OWN_PYTHON if version.plan_id else environments.find(_environment(version))


def make_ready(version: Version) -> Python:
    """Fetch its files and build its environment, which may take many minutes."""
    artifact, *_ = map(artifacts.obtain, _digests(version))
    return if_ready(version) or environments.rebuild(_environment(version), artifact)


def _digests(version: Version) -> list[str]:
    return [digest for digest in (version.artifact_id, version.plan_id) if digest]


def _environment(version: Version) -> Environment:
    return convert(version.environment, Environment)


def prepare(
    deployed: DeployedModel,
    name: str,
    python: Python,
    threads: int,
    scratch: Path,
    warm_parent: WarmParent,
) -> tuple[Serve, Launch]:
    """A replica's order, and how to start its process. `scratch` is emptied for it."""
    version = deployed.version
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    order = Serve(
        artifact=str(artifacts.path_of(version.artifact_id)),
        source=convert(version.source, Source),
        plan=str(artifacts.path_of(version.plan_id)) if version.plan_id else None,
        signature=convert(version.signature, Signature),
        name=name,
        version=str(version.number),
        address=str(settings.SOCKETS / f"replica-{secrets.token_hex(6)}"),
        threads=threads,
        scratch=str(scratch),
        explanation_spec=_explanation_spec(deployed),
        server=_server(deployed, python) if version.runtime == SERVER else None,
    )
    # Neither a plan nor a relay runs any library in its own process.
    return order, warm_parent.fork if order.plan or order.server else spawn(python, threads)


def _explanation_spec(deployed: DeployedModel) -> Spec | None:
    if deployed.disable_explanations:
        return None
    own, inherited = (
        read(Spec, row.explanation_spec, "explanationSpec") for row in (deployed, deployed.version)
    )
    return own.over(inherited)


def _server(deployed: DeployedModel, python: Python) -> Server:
    given = deployed.version.container_spec
    spec = replace(convert(given, ContainerSpec), image_uri=containers.own_image(given))
    engine = find_engine(spec.image_uri) if spec.image_uri else ""
    return Server(
        spec,
        deployed.deployed_model_id,
        deployed.machine_type,
        python.executable,
        engine,
        {name: value for name, value in os.environ.items() if name.startswith(_ENGINE_VARIABLES)},
        deployed.memory_limit_mb or 0,
    )


def find_engine(image: str) -> str:
    """The path of Podman or Docker, whichever works here."""
    for name in ("podman", "docker"):
        if path := shutil.which(name):
            try:
                subprocess.run(
                    [path, "ps", "--quiet"],
                    capture_output=True,
                    check=True,
                    timeout=ENGINE_TIMEOUT_S,
                )
            except subprocess.SubprocessError:
                continue
            return path
    raise Unservable(
        f"The image {image} needs Docker or Podman, and neither runs on this worker. To run a "
        f"command without it, leave imageUri out or make it {containers.NO_IMAGE!r}."
    )
