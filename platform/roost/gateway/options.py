"""How a gateway differs when it stands in for TF Serving. `roost tfserving` sets these."""

from msgspec import Struct


class Tls(Struct):
    """Each as PEM."""

    key: str
    certificate: str
    client_authority: str
    verifies_clients: bool


class Options(Struct):
    all_public: bool = False
    """Then a name that is unknown can be called so, to a caller with no key."""
    cors: bool = False
    monitoring_path: str = ""
    rest_timeout_s: float = 0
    grpc_addresses: list[str] = []
    grpc_max_bytes: int = 0
    grpc_max_streams: int = 0
    grpc_max_age_s: float = 0
    grpc_tls: Tls | None = None
