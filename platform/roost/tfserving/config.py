"""TF Serving's configuration files, which are in protobuf's text format."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import fsspec
from click import ClickException
from google.protobuf import text_format
from msgspec.structs import replace

from endpoints.names import ALIAS, ID
from roost.gateway.options import Tls
from workers.dialects.tfserving.protos import messages

MAX_FILE_BYTES = 16 << 20
MONITORING_PATH = "/monitoring/prometheus/metrics"
MAX_BATCH_SIZE = 1000


class Policy(NamedTuple):
    latest: int | None = 1
    """How many of the highest versions to serve. None is all."""
    specific: frozenset[int] | None = None


class ModelConfig(NamedTuple):
    base_path: str
    policy: Policy = Policy()
    labels: Mapping[str, int] = {}


def _read(path: str, kind: Any, lenient: bool = False) -> Any:
    try:
        with fsspec.open(path, encoding="utf-8-sig", mode="rt") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        return text_format.Parse(text, kind(), allow_unknown_field=lenient)
    except (ImportError, OSError, ValueError, text_format.ParseError) as error:
        raise ClickException(f"{path} cannot be read: {error}") from None


def check_name(name: str) -> str:
    if not re.fullmatch(ID, name):
        raise ClickException(
            f"The model name {name!r} must be up to 63 letters, digits, '_', '.' or '-'."
        )
    return name


def read_models(path: str) -> dict[str, ModelConfig]:
    config, models = _read(path, messages.ModelServerConfig), {}
    if not config.HasField("model_config_list"):  # As when it is read while it is being written.
        raise ClickException(f"{path} has no model_config_list.")
    for model in config.model_config_list.config:
        if check_name(model.name) in models:
            raise ClickException(f"{path} lists the model {model.name} twice.")
        if not re.match(r"/|\w+://", model.base_path):
            raise ClickException(
                f"The base_path of {model.name} must be an absolute path or a URI."
            )
        if odd := [label for label in model.version_labels if not re.fullmatch(ALIAS, label)]:
            raise ClickException(
                f"The label {odd[0]!r} must be a letter, then letters, digits, '_', '.' or '-'."
            )
        policy = _policy(model.model_version_policy)
        models[model.name] = ModelConfig(model.base_path, policy, dict(model.version_labels))
    return models


def _policy(given: Any) -> Policy:
    match given.WhichOneof("policy_choice"):
        case "all":
            return Policy(None)
        case "specific":
            return Policy(None, frozenset(given.specific.versions))
    return Policy(given.latest.num_versions or 1)


def read_max_batch_size(path: str | None) -> int:
    """The file's other settings tune a batching timer and threads, which Roost does not have."""
    given = (
        _read(path, messages.BatchingParameters, lenient=True).max_batch_size.value if path else 0
    )
    return given if given > 0 else MAX_BATCH_SIZE


def read_monitoring_path(path: str) -> str:
    prometheus = _read(path, messages.MonitoringConfig).prometheus_config
    return (prometheus.path or MONITORING_PATH) if prometheus.enable else ""


def read_tls(path: str) -> Tls:
    given = _read(path, messages.SSLConfig)
    tls = Tls(given.server_key, given.server_cert, given.custom_ca, given.client_verify)
    try:
        replace(tls, verifies_clients=False).context()
    except OSError:
        raise ClickException(
            f"server_key and server_cert in {path} are not a pair in PEM."
        ) from None
    try:
        tls.context()
    except (OSError, TypeError, ValueError):  # As `ssl` refuses text that is empty or not ASCII.
        raise ClickException(f"client_verify in {path} needs a custom_ca in PEM.") from None
    return tls
