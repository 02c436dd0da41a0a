"""Vertex's `containerSpec`, once the API has checked it, and what it comes to. These are pure."""

import re
from collections.abc import Mapping

from msgspec import Struct

ARTIFACT_IN_IMAGE = "/artifact"
DEFAULT_PORT = 8080


class Message(Struct, rename="camel"):
    pass


class Variable(Message):
    name: str
    value: str = ""


class Port(Message):
    container_port: int


class Exec(Message):
    command: list[str]


class HttpGet(Message):
    path: str = "/"
    http_headers: list[Variable] = []


class Probe(Message):
    """With neither a command nor a path, it only connects."""

    exec: Exec | None = None
    http_get: HttpGet | None = None
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    timeout_seconds: int = 1
    failure_threshold: int = 3
    success_threshold: int = 1


class ContainerSpec(Message):
    image_uri: str = ""
    """Empty for a command on the worker itself."""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    ports: list[Port] = []
    predict_route: str = ""
    health_route: str = ""
    invoke_route_prefix: str = ""
    """`/*` opens every path to invoke. Nothing else is accepted."""
    shared_memory_size_mb: int = 0
    startup_probe: Probe | None = None
    health_probe: Probe | None = None
    liveness_probe: Probe | None = None


class Server(Struct):
    """All that a replica needs to start one."""

    spec: ContainerSpec
    deployed_model_id: str
    machine_type: str
    python: str = ""
    """The Python of the model's environment, whose programs come first on the command's path."""
    engine: str = ""
    """The path of Podman or Docker, if the spec has an image."""
    engine_variables: dict[str, str] = {}
    """The worker's own settings for the engine. They do not reach the container."""
    memory_limit_mb: int = 0


def variables(server: Server, endpoint_id: str, port: int, artifact: str) -> dict[str, str]:
    """Vertex's own, and then the spec's, each of which may refer to those before it."""
    spec, deployed_id = server.spec, server.deployed_model_id
    route = f"/v1/endpoints/{endpoint_id}/deployedModels/{deployed_id}"
    found = {
        "AIP_HTTP_PORT": str(port),
        "AIP_HEALTH_ROUTE": spec.health_route or route,
        "AIP_PREDICT_ROUTE": spec.predict_route or f"{route}:predict",
        "AIP_STORAGE_URI": artifact,
        "AIP_ENDPOINT_ID": endpoint_id,
        "AIP_MODEL_NAME": endpoint_id,
        "AIP_DEPLOYED_MODEL_ID": deployed_id,
        "AIP_VERSION_NAME": deployed_id,
        "AIP_MODE": "PREDICTION",
        "AIP_MODE_VERSION": "1.0.0",
        "AIP_FRAMEWORK": "CUSTOM_CONTAINER",
        "AIP_MACHINE_TYPE": server.machine_type,
    }
    for variable in spec.env:
        found[variable.name] = expand(variable.value, found)
    return found


def may_invoke(spec: ContainerSpec, predict_route: str, request: str) -> bool:
    """`request` is a method and a path. A server's other paths may be for its operator alone."""
    declared = [f"POST {predict_route}", *[f"GET {spec.health_route}"] * bool(spec.health_route)]
    return bool(spec.invoke_route_prefix) or request in declared


def expand(text: str, known: Mapping[str, str]) -> str:
    """`$(NAME)` is a variable's value, if there is one. `$$(NAME)` is that text, less a dollar."""

    def replace(found: re.Match[str]) -> str:
        return found[0][1:] if found[1] else known.get(found[2], found[0])

    return re.sub(r"(\$?)\$\(([^()]+)\)", replace, text)


def command_line(
    server: Server, known: Mapping[str, str], name: str, port: int, artifact: str
) -> list[str]:
    """`port` is on the worker's loopback, and `name` is for the container."""
    spec = server.spec
    command, args = ([expand(word, known) for word in words] for words in (spec.command, spec.args))
    if not server.engine:
        return command + args
    options = [
        f"--name={name}",
        f"--publish=127.0.0.1:{port}:{known['AIP_HTTP_PORT']}",
        f"--volume={artifact}:{ARTIFACT_IN_IMAGE}:ro",
        *(f"--env={variable}={value}" for variable, value in known.items()),
    ]
    if spec.shared_memory_size_mb:
        options.append(f"--shm-size={spec.shared_memory_size_mb}m")
    if command:
        options.append(f"--entrypoint={command[0]}")
    if server.memory_limit_mb:
        options.append(f"--memory={server.memory_limit_mb}m")
    return [server.engine, "run", "--rm", *options, spec.image_uri, *command[1:], *args]
