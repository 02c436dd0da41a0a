"""A local certificate authority, the gateway's certificates, and those of a cluster's hosts."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from roost.home import write_private

AUTHORITY_LIFE = timedelta(days=7300)
SERVER_LIFE = timedelta(days=800)  # macOS trusts nothing longer than 825 days.
SHARED = ("authority.pem", "grpc.pem")
"""What clients trust, and so what every gateway must have the same of."""

_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(True, False, False, False, False, True, True, False, False)

Key = ec.EllipticCurvePrivateKey


def issue(folder: Path, host: str) -> None:
    """For a host and for loopback: `server.pem`, `grpc.pem`, and `ca.pem` to trust both by."""
    hosts = list(dict.fromkeys(["localhost", "127.0.0.1", "::1", host]))
    authority, authority_key = _authority(folder, [_name(each, as_range=True) for each in hosts])
    key = ec.generate_private_key(ec.SECP256R1())
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    certificate = (
        _draft("Roost gateway", key, SERVER_LIFE)
        .issuer_name(authority.subject)
        .add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(issuer_id, critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    write_private(folder / "server.pem", _to_pem(certificate, key))
    trusted = authority, _for_grpc(folder, list(map(_name, hosts)))
    write_private(folder / "ca.pem", b"".join(each.public_bytes(_PEM) for each in trusted))


def throwaway(subject: str) -> tuple[str, str]:
    """A certificate that vouches for itself alone, and its key, for one life of one process."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(subject, key, AUTHORITY_LIFE)
        .issuer_name(_subject(subject))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(_PEM).decode(), _key_to_pem(key).decode()


def _for_grpc(folder: Path, names: list[x509.GeneralName]) -> x509.Certificate:
    """It vouches for itself alone. gRPC's BoringSSL refuses an authority limited to addresses."""
    path = folder / "grpc.pem"
    if path.exists():
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        known = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if set(names) <= set(known):
            return certificate
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft("Roost gRPC", key, AUTHORITY_LIFE)
        .issuer_name(_subject("Roost gRPC"))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    write_private(path, _to_pem(certificate, key))
    return certificate


def _authority(folder: Path, names: list[x509.GeneralName]) -> tuple[x509.Certificate, Key]:
    """It can vouch only for Roost's own addresses, so trusting it exposes no other site."""
    path = folder / "authority.pem"
    if path.exists():
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        limits = certificate.extensions.get_extension_for_class(x509.NameConstraints).value
        if set(names) <= set(limits.permitted_subtrees or ()):
            return certificate, cast(
                Key, serialization.load_pem_private_key(path.read_bytes(), None)
            )
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft("Roost local authority", key, AUTHORITY_LIFE)
        .issuer_name(_subject("Roost local authority"))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.NameConstraints(names, None), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(key, hashes.SHA256())
    )
    write_private(path, _to_pem(certificate, key))
    return certificate, key


def _draft(subject: str, key: Key, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(subject))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _name(host: str, as_range: bool = False) -> x509.GeneralName:
    try:
        return x509.IPAddress(
            ipaddress.ip_network(host) if as_range else ipaddress.ip_address(host)
        )
    except ValueError:
        return x509.DNSName(host)


def _to_pem(certificate: x509.Certificate, key: Key) -> bytes:
    return certificate.public_bytes(_PEM) + _key_to_pem(key)


def _key_to_pem(key: Key) -> bytes:
    unencrypted = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(_PEM, *unencrypted)
