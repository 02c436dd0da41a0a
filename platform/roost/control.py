"""The control process: Django behind the gateway, and the controller."""

import gc
import signal
import socket
from contextlib import suppress
from importlib import import_module

import uvicorn
from django.conf import settings
from django.db import Error as DatabaseError

from endpoints.api.spooling import SpoolingHandler
from endpoints.controller import Controller, Housekeeper
from endpoints.services import fleet
from roost import pem

SHUTDOWN_S = 2


def run(name: str, listener: socket.socket, address: str) -> None:
    import_module("roost.celery")
    import_module(settings.ROOT_URLCONF)  # Now, and not during the first call.
    gc.freeze()  # Else collections, which walk all of Django, take half of a long list's time.
    config = uvicorn.Config(
        SpoolingHandler(),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    certificate = "" if listener.family == socket.AF_UNIX else _encrypt(config)
    (controller := Controller(name, address, certificate)).start()
    Housekeeper(controller).start()
    # uvicorn raises the signal that stopped it again, which would end the process at once.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    controller.finish()
    with suppress(DatabaseError):  # Another control may then take the lease at once.
        fleet.forget_control(name)


def _encrypt(config: uvicorn.Config) -> str:
    """Have it speak TLS. Returns the certificate that gateways are to trust."""
    from roost import tls

    certificate, key = tls.throwaway("Roost control")
    with pem.as_file(certificate, key) as file:
        config.ssl_certfile = file
        config.load()
    return certificate
