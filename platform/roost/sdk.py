"""Points Google's `google-cloud-aiplatform` at Roost, and at nothing else."""

import hashlib
import os
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from platformdirs import user_cache_path

from endpoints.names import DEFAULT_LOCATION, DEFAULT_PROJECT, Parent
from roost.client import Client
from roost.home import write_private


class Blocked(RuntimeError):
    """The SDK was about to call somewhere else. It would retry an OSError for two minutes."""


class Access(NamedTuple):
    """What a program needs to call Roost over TLS."""

    https_address: str
    grpc_address: str
    token: str
    ca_bundle: str
    """Empty if the usual authorities vouch for the certificate."""

    @classmethod
    def of(cls, client: Client) -> "Access":
        addresses = client.call("GET", "addresses")
        bundle = _bundle_with(Path(client.ca_file)) if client.ca_file else ""
        return cls(addresses["https"], addresses["grpc"], client.token, bundle)

    def variables(self) -> dict[str, str]:
        trusting = ("CURL_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "REQUESTS_CA_BUNDLE")
        found = {"STORAGE_EMULATOR_HOST": f"https://{self.https_address}"}
        return found | (dict.fromkeys(trusting, self.ca_bundle) if self.ca_bundle else {})


def _bundle_with(authority: Path) -> str:
    """Beside the authorities that were trusted before, so that the program's other calls go on."""
    usual = os.environ.get("REQUESTS_CA_BUNDLE") or import_module("certifi").where()
    before, own = Path(usual).read_bytes(), authority.read_bytes()
    content = before if own in before else before + b"\n" + own
    folder = user_cache_path("roost", ensure_exists=True)
    write_private(
        path := folder / f"authorities-{hashlib.sha256(content).hexdigest()[:16]}.pem", content
    )
    return str(path)


def connect(
    url: str = "",
    token: str = "",
    ca_file: str = "",
    *,
    transport: str = "rest",
    project: str = DEFAULT_PROJECT,
    location: str = DEFAULT_LOCATION,
    staging_bucket: str = "gs://staging",
) -> Any:
    """Call this in place of `aiplatform.init`, before any gRPC channel. Returns `aiplatform`.

    The address, key and authority default to `ROOST_URL`, `ROOST_TOKEN` and `ROOST_CA_FILE`, and
    else to those of the installation on this machine.
    """
    if location == "global":  # There the SDK drops the address that it was given.
        raise ValueError("The location must be a region, such as us-central1.")
    access = Access.of(Client(Parent(project, location), url=url, token=token, ca_file=ca_file))
    os.environ |= access.variables()
    if access.ca_bundle:  # `predict_async` trusts this file, and no variable.
        import_module("certifi").where = lambda: access.ca_bundle  # type: ignore[attr-defined]
    aiplatform = import_module("google.cloud.aiplatform")
    aiplatform.init(
        project=project,
        location=location,
        credentials=_credentials(access),
        api_endpoint=access.grpc_address if transport == "grpc" else access.https_address,
        api_transport=transport,
        staging_bucket=staging_bucket,
    )
    return aiplatform


def _credentials(access: Access) -> Any:
    """Every call asks its credentials before it is sent. These refuse any that is not to Roost."""

    class RoostKey(import_module("google.auth.credentials").Credentials):  # type: ignore[misc]
        def refresh(self, request: Any) -> None:
            """The SDK calls this after a 401, which it would else not show."""

        def before_request(self, request: Any, method: str, url: str, headers: Any) -> None:
            place = urlsplit(url).netloc
            if not {place, f"{place}:443"} & {access.https_address, access.grpc_address}:
                raise Blocked(f"This call would go to {place}, and not to Roost.")
            self.apply(headers)

    credentials = RoostKey()
    credentials.token = access.token
    return credentials
