"""The control process: Django behind the gateway, and the controller."""

from importlib import import_module

import uvicorn
from django.conf import settings
from django.core.asgi import get_asgi_application

from endpoints.controller import Controller

SHUTDOWN_S = 2


def run(name: str) -> None:
    import_module("roost.celery")
    import_module(settings.ROOT_URLCONF)  # Now, and not during the first call.
    Controller(name).start()
    uvicorn.run(
        get_asgi_application(),
        uds=str(settings.CONTROL_SOCKET),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
