"""A model's `containerSpec`. It is stored, and shown again, in Vertex's own spelling."""

from typing import Any

from rest_framework import serializers

from endpoints import containers
from endpoints.api.messages import Stored, pattern

MAX_ITEMS = 256

_ONLY_FOR_SERVERS = ("args", "env", "startupProbe", "healthProbe", "livenessProbe")


def _words() -> serializers.ListField:
    word = serializers.CharField(allow_blank=True, trim_whitespace=False, max_length=100_000)
    return serializers.ListField(child=word, max_length=MAX_ITEMS, required=False)


def _route() -> serializers.RegexField:
    rule = "It starts with '/', and holds no spaces or other characters that a URL would escape."
    return pattern(r"/[!-~]{0,2000}", rule, required=False, allow_blank=True)


def _count(most: int = 3600) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=most, required=False)


class Variable(Stored):
    name = pattern(r"[A-Za-z_][\w.-]{0,254}", "A name is letters, digits, '_', '.' and '-'.")
    value = serializers.CharField(allow_blank=True, trim_whitespace=False, required=False)


class Port(Stored):
    container_port = serializers.IntegerField(min_value=1, max_value=65535)


class Exec(Stored):
    command = serializers.ListField(
        child=serializers.CharField(), min_length=1, max_length=MAX_ITEMS
    )


class Header(Variable):
    value = pattern(r"[ -~]{0,4000}", "A header's value is printable ASCII.", required=False)


class TcpSocket(Stored):
    ignored = "port host"  # A probe goes where requests do.


class HttpGet(TcpSocket):
    path = _route()
    scheme = serializers.ChoiceField(["", "HTTP"], required=False)
    http_headers = serializers.ListField(child=Header(), max_length=MAX_ITEMS, required=False)


class Probe(Stored):
    exec = Exec(required=False)
    http_get = HttpGet(required=False)
    tcp_socket = TcpSocket(required=False)
    initial_delay_seconds = _count()
    period_seconds = _count()
    timeout_seconds = _count()
    failure_threshold = _count()
    success_threshold = _count()


class ContainerSpec(Stored):
    ignored = "deployment_timeout"
    image_uri = pattern(
        r"\w[\w.:/@+-]{0,500}", "It is not an image's name.", required=False, allow_blank=True
    )
    command = _words()
    args = _words()
    env = serializers.ListField(child=Variable(), max_length=MAX_ITEMS, required=False)
    ports = serializers.ListField(child=Port(), max_length=MAX_ITEMS, required=False)
    predict_route = _route()
    health_route = _route()
    invoke_route_prefix = serializers.ChoiceField(["", "/*"], required=False)
    shared_memory_size_mb = _count(2**30)
    startup_probe = Probe(required=False)
    health_probe = Probe(required=False)
    liveness_probe = Probe(required=False)

    def validate(self, spec: dict[str, Any]) -> dict[str, Any]:
        if reserved := [
            each["name"] for each in spec.get("env", ()) if each["name"].startswith("AIP_")
        ]:
            raise serializers.ValidationError({"env": f"{reserved[0]} is Roost's to set."})
        if containers.has_server(spec):
            return spec
        if (framework := containers.framework(spec)) not in ("", "sklearn", "tf", "xgboost"):
            raise serializers.ValidationError(
                {"imageUri": f"Roost has no runtime for {framework}."}
            )
        if idle := [name for name in _ONLY_FOR_SERVERS if name in spec]:
            raise serializers.ValidationError(
                {idle[0]: "It needs a command or an image of your own."}
            )
        return spec
