"""Runs the supervisor for as long as the Celery worker lives."""

from typing import Any

from celery import bootsteps

from workers.node.supervisor import Supervisor


class SupervisorStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """A step of the worker, not of its consumer, which restarts whenever the broker drops."""

    def create(self, worker: Any) -> Supervisor:
        supervisor: Supervisor = worker.app.supervisor
        return supervisor

    def close(self, worker: Any) -> None:
        self.obj.stopping.set()  # Before the pool waits for its tasks, so that they give up.

    def stop(self, worker: Any) -> None:
        self.obj.shut_down()

    terminate = stop
