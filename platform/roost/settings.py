"""Django's settings, and Roost's. Those that users set are `ROOST_*` variables."""

import os
import re
from importlib import import_module
from pathlib import Path

import dj_database_url
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import lazy

from roost.home import Home


def _setting(name: str, default: str, form: str) -> str:
    if not re.fullmatch(form, value := os.environ.get(name) or default):
        raise ImproperlyConfigured(f"{name} is {value!r}, and should look like {default}.")
    return value


HOME = Home.from_environment()
SOCKETS = HOME.sockets
_STORE = os.environ.get("ROOST_ARTIFACTS", "").removeprefix("file://") or str(HOME.artifacts)
ARTIFACTS = _STORE.rstrip("/") if "://" in _STORE else str(Path(_STORE).resolve())
ENVIRONMENTS = Path(os.environ.get("ROOST_ENVIRONMENTS") or HOME.root / "environments").resolve()
SCRATCH = HOME.scratch
REDIS_URL = os.environ.get("ROOST_REDIS_URL")
_ADDRESS = r"([\w.-]+|\[[\w:]+\])(:\d+)?"
_LAST_ADDRESS = HOME.https_address.read_text() if HOME.https_address.exists() else "127.0.0.1:8443"
HTTPS_ADDRESS = _setting("ROOST_HTTPS_ADDRESS", _LAST_ADDRESS, _ADDRESS)
_GRPC_PORT = HOME.grpc_port.read_text() if HOME.grpc_port.exists() else "8500"
GRPC_ADDRESS = _setting(
    "ROOST_GRPC_ADDRESS", f"{re.sub(r':[0-9]+$', '', HTTPS_ADDRESS)}:{_GRPC_PORT}", _ADDRESS
)
TLS_CERTIFICATE = Path(os.environ.get("ROOST_TLS_CERTIFICATE") or HOME.tls / "server.pem")
TLS_KEY = Path(os.environ.get("ROOST_TLS_KEY") or TLS_CERTIFICATE)
GRPC_CERTIFICATE = Path(os.environ.get("ROOST_TLS_CERTIFICATE") or HOME.tls / "grpc.pem")
GRPC_KEY = Path(os.environ.get("ROOST_TLS_KEY") or GRPC_CERTIFICATE)
MAX_BODY_BYTES = int(_setting("ROOST_MAX_BODY_MB", "32", r"[1-9]\d{0,2}|[12]\d{3}")) << 20
ACCESS_LOG = _setting("ROOST_ACCESS_LOG", "0", "[01]") == "1"
TRACES = _setting("ROOST_TRACES", "0", "[01]") == "1"
GATEWAY_OPTIONS = os.environ.get("ROOST_GATEWAY_OPTIONS", "{}")  # From `roost tfserving`.

_SQLITE: dj_database_url.DBConfig = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": str(HOME.database),
    "OPTIONS": {
        "init_command": "PRAGMA journal_mode=WAL",
        # A transaction that read first could not wait for the write lock, only fail.
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    },
}
_DATABASE_URL = os.environ.get("ROOST_DATABASE_URL")
DATABASES = {"default": dj_database_url.parse(_DATABASE_URL) if _DATABASE_URL else _SQLITE}
if "postgresql" in DATABASES["default"]["ENGINE"]:
    # Without these, a host that is cut off would wait on its connection for many minutes, and
    # whatever it had locked would stay locked for as long.
    DATABASES["default"]["OPTIONS"] = {
        "connect_timeout": 3,
        "tcp_user_timeout": 5000,
        "keepalives_idle": 2,
        "keepalives_interval": 1,
        "keepalives_count": 3,
        "options": "-c tcp_user_timeout=3000 -c tcp_keepalives_idle=1 -c tcp_keepalives_interval=1",
    } | DATABASES["default"].get("OPTIONS", {})

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "endpoints",
    "endpoints.console",
]
ROOT_URLCONF = "roost.urls"
# Every call carries a key, and only an upload's own next step names the host.
ALLOWED_HOSTS = ["*"]
TIME_ZONE = "UTC"
USE_I18N = False

# The console. Its views apply the middleware that they need, so that the API pays for none.
SECRET_KEY = lazy(lambda: import_module("endpoints.services.keys").signing_secret(), str)()
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"builtins": ["endpoints.console.filters"]},
    }
]
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "roost_session", "roost_csrf"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = "/console/"
SESSION_COOKIE_AGE = 7 * 24 * 3600
CSRF_COOKIE_HTTPONLY = True
CSRF_TRUSTED_ORIGINS = [f"https://{HTTPS_ADDRESS.removesuffix(':443')}"]
CSRF_FAILURE_VIEW = "endpoints.console.pages.stale_form"
SECURE_PROXY_SSL_HEADER = "HTTP_X_FORWARDED_PROTO", "https"  # The gateway always sets it.
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["endpoints.api.parsers.AnyTypeJsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["endpoints.api.renderers.QuickJsonRenderer"],
    "EXCEPTION_HANDLER": "endpoints.api.base.handle_exception",
    "UNAUTHENTICATED_USER": None,
}

_LOG_FORMAT = _setting("ROOST_LOG_FORMAT", "plain", "plain|json")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": "endpoints.logs.Plain"}, "json": {"()": "endpoints.logs.Json"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": _LOG_FORMAT}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "roost.requests": {"level": "INFO"},
        "django.security": {"level": "CRITICAL"},  # A stranger could fill the log with these.
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "CRITICAL"},  # The API logs its own faults, not its refusals.
    },
}
