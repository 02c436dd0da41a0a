"""The worker process: a Celery worker with the supervisor as one of its steps."""

import os
import socket
import warnings
from importlib import import_module

from celery.exceptions import SecurityWarning

from roost.celery import app
from workers.node.bootstep import SupervisorStep
from workers.node.supervisor import CONCURRENT_IMPORTS, Offer, Supervisor


def run(offer: Offer) -> None:
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # They would import the whole API.
    warnings.simplefilter(
        "ignore", SecurityWarning
    )  # About root and pickled messages; ours are JSON.
    import_module("workers.node.tasks")
    app.supervisor = Supervisor(offer, _door_key(offer.listener))
    app.steps["worker"].add(SupervisorStep)
    app.Worker(
        hostname=f"roost@{offer.name}",
        # Tasks only wait on children, and they share the supervisor's warm parent.
        pool_cls="threads",
        concurrency=CONCURRENT_IMPORTS + offer.cores,  # A job may take a task for each core.
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
        redirect_stdouts=False,
        quiet=True,
    ).start()


def _door_key(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return ""
    from roost import tls

    return "".join(tls.throwaway("Roost worker"))
