"""How a gateway differs when it stands in for TF Serving. `roost tfserving` sets these."""

import ssl

from msgspec import Struct

from roost import pem


class Tls(Struct):
    """Each as PEM."""

    key: str
    certificate: str
    client_authority: str
    verifies_clients: bool

    def context(self) -> ssl.SSLContext:
        with pem.as_file(self.certificate, self.key) as pair:
            context = pem.server_context(pair, pair)
        if self.verifies_clients:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=self.client_authority)
        return context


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
