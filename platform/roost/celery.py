"""The Celery app. Control sends tasks through it, and workers run them."""

from celery import Celery
from django.conf import settings

app = Celery("roost")
app.set_default()  # So that every thread's `current_app` is this one.
app.conf.update(
    task_ignore_result=True,  # Results are rows.
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=1,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
)
if settings.REDIS_URL:
    app.conf.broker_url = settings.REDIS_URL
    app.conf.broker_transport_options = {
        "socket_connect_timeout": 2,
        "socket_timeout": 5,
        "socket_keepalive": True,
        "max_retries": 0,  # Of a publish. The controller sends again what was lost.
    }
else:
    app.conf.broker_url = "filesystem://localhost"
    app.conf.broker_transport = "roost.broker:Transport"
    app.conf.broker_transport_options = {
        "data_folder_in": str(settings.HOME.broker),
        "data_folder_out": str(settings.HOME.broker),
        "polling_interval": 0.1,
    }
