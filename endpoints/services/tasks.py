"""Sending a task. A message only makes things happen sooner: the controller sends what was lost."""

import logging

from celery import current_app
from kombu.exceptions import OperationalError

logger = logging.getLogger(__name__)


def send(name: str, row_pk: int) -> None:
    try:
        current_app.send_task(name, [row_pk], retry=False)
    except (OperationalError, OSError) as error:
        logger.warning("The broker did not take a task, which will be sent again: %s", error)
