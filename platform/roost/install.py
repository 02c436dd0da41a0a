"""Brings a home up to date: the tables, the first key and the certificate."""

import os
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management import call_command

from endpoints import store
from endpoints.errors import invalid
from endpoints.models import Key, Secret
from endpoints.services import keys, revisions
from roost import pem, tls
from roost.home import write_private


def migrate(new_admin_key: bool) -> None:
    call_command("migrate", verbosity=0, skip_checks=True)
    if new_admin_key or not Key.objects.exists():
        secret = None if new_admin_key else os.environ.get("ROOST_TOKEN")
        if not secret:
            secret = keys.new_secret()
            write_private(settings.HOME.token, secret.encode())
        elif not secret.isascii() or secret.split() != [secret]:
            raise invalid("ROOST_TOKEN must be ASCII with no spaces, to fit in a header.")
        keys.set_first_key(secret)
    try:
        store.prepare()
    except (ImportError, OSError, ValueError) as error:
        raise invalid(f"ROOST_ARTIFACTS cannot be used: {error}.") from None
    certify()


def certify() -> None:
    """Issue this host's certificate, by the authority that the database keeps for all hosts."""
    folder = settings.HOME.tls
    with revisions.change():
        for secret in Secret.objects.filter(name__in=tls.SHARED):
            write_private(folder / secret.name, secret.value.encode())
        tls.issue(folder, urlsplit(f"//{settings.HTTPS_ADDRESS}").hostname or "localhost")
        for name in tls.SHARED:
            Secret(name, (folder / name).read_text()).save()
    write_private(settings.HOME.https_address, settings.HTTPS_ADDRESS.encode())
    try:
        pem.server_context(settings.TLS_CERTIFICATE, settings.TLS_KEY)
    except OSError as error:
        raise invalid(
            f"ROOST_TLS_CERTIFICATE and ROOST_TLS_KEY are not a usable pair: {error}."
        ) from None
