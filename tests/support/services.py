"""PostgreSQL, Redis and an S3 server, each started from its own programs."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psycopg
import redis

from tests.support.waiting import eventually, free_port

_FOLDERS = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), str(Path(".tools/bin").resolve())]
PATH = os.pathsep.join([*_FOLDERS, os.environ["PATH"]])
AS_DATABASE_USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] * (
    os.geteuid() == 0
)
"""PostgreSQL will not run as root."""


def program(name):
    return shutil.which(name, path=PATH)


def create_database(folder, password):
    """The command that then runs it."""
    (secret := Path(folder, "password")).write_text(password)
    if AS_DATABASE_USER:
        shutil.chown(folder, "nobody")
    options = ["-U", "roost", "-A", "scram-sha-256", f"--pwfile={secret}", "-E", "UTF8", "-N"]
    data = ["-D", f"{folder}/data"]

    def run(name, *arguments, **more):
        command = [*AS_DATABASE_USER, program(name), *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=folder, **more)

    run("initdb", *data, *options)
    run("postgres", "--single", *data, "postgres", input=b"CREATE DATABASE roost")
    with Path(folder, "data/pg_hba.conf").open("a") as rules:
        rules.write("host all all all scram-sha-256\n")
    return [*AS_DATABASE_USER, program("postgres"), *data, "-k", "", "-F"]


@contextmanager
def _running(command, is_up, ending=signal.SIGKILL, **options):
    def check():
        try:
            return is_up()
        except (httpx.HTTPError, psycopg.Error, redis.RedisError):
            return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            eventually(check, 60)
            yield
        finally:
            process.send_signal(ending)


@contextmanager
def on_loopback():
    """The variables by which `fresh_settings`, in any process, finds them."""
    ports, secret = [str(free_port()) for _ in range(10)], uuid.uuid4().hex
    database = f"postgresql://roost:{secret}@127.0.0.1:{ports.pop()}"
    broker, store = f"redis://127.0.0.1:{ports.pop()}", f"http://127.0.0.1:{ports.pop()}"
    keys = {
        "AWS_ACCESS_KEY_ID": "roost",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": store,
    }
    with ExitStack() as stack:
        folder, files = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        postgres = [*create_database(folder, secret), "-h", "127.0.0.1", "-N", "300"]
        postgres += ["-p", database.rpartition(":")[2]]
        # At SIGQUIT it ends its children too. The others ignore that in a background job.
        stack.enter_context(
            _running(
                postgres, lambda: not psycopg.connect(database).close(), signal.SIGQUIT, cwd=folder
            )
        )
        server = [
            program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--databases",
            "999",
        ]
        server += ["--port", broker.rpartition(":")[2]]
        stack.enter_context(_running(server, redis.from_url(broker).ping, cwd=files))
        weed = [program("weed"), "server", f"-dir={files}", "-ip=127.0.0.1", "-s3"]
        weed += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40"]
        weed += ["-s3.port.iceberg=0", f"-s3.port={store.rpartition(':')[2]}"]
        weed += [f"-s3.port.grpc={ports.pop()}"]
        for part in ("master", "volume", "filer"):
            weed += [f"-{part}.port={ports.pop()}", f"-{part}.port.grpc={ports.pop()}"]
        stack.enter_context(
            _running(
                weed,
                lambda: httpx.get(f"{store}/healthz", trust_env=False).is_success,
                env=os.environ | keys,
            )
        )
        yield keys | {"TEST_DATABASE": database, "TEST_REDIS": broker}


def fresh_settings(variables=os.environ):
    """For an installation with a database, a broker and a store of its own. Else none."""
    if "TEST_DATABASE" not in variables:
        return {}
    number = redis.from_url(variables["TEST_REDIS"]).incr("installations")
    with psycopg.connect(variables["TEST_DATABASE"], autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE roost{number}")
    return {
        "ROOST_DATABASE_URL": f"{variables['TEST_DATABASE']}/roost{number}",
        "ROOST_REDIS_URL": f"{variables['TEST_REDIS']}/{number}",
        "ROOST_ARTIFACTS": f"s3://roost/{number}",
    }
