"""Runs the supervisor for as long as the Celery worker lives."""

from typing import Any

from celery import bootsteps

from workers.node.supervisor import Supervisor


class SupervisorStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """A step of the worker, not of its consumer, which restarts whenever the broker drops."""

    def start(self, worker: Any) -> None:
        supervisor = Supervisor(worker.hostname.partition("@")[2])
        worker.app.supervisor = self.obj = supervisor
        supervisor.start()

    def close(self, worker: Any) -> None:
        if self.obj:
            self.obj.stopping.set()  # Before the pool waits for its tasks, so that they give up.

    def stop(self, worker: Any) -> None:
        if self.obj:
            self.obj.shut_down()

    terminate = stop
