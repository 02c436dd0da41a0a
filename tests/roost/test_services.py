"""The same installation on PostgreSQL and Redis, each started here from its own programs."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.installation import Installation, eventually
from tests.support.wire import steady_load

SEARCH = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
INITDB, REDIS = shutil.which("initdb", path=SEARCH), shutil.which("redis-server")

pytestmark = pytest.mark.skipif(
    not (INITDB and REDIS) and not os.environ.get("CI"), reason="needs PostgreSQL and Redis"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.send_signal(2)  # For both, a quick and clean stop.


class PostgreSQL:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"postgresql://roost@127.0.0.1:{self.port}/postgres"
        self._options = {"cwd": folder}
        if os.geteuid() == 0:  # It will not run as root.
            shutil.chown(folder, "nobody")
            self._options["user"] = "nobody"
        command = [INITDB, "-D", "data", "-U", "roost", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)

    @contextmanager
    def running(self):
        programs, place = Path(INITDB).resolve().parent, ["-h", "127.0.0.1", "-p", str(self.port)]
        with running([programs / "postgres", "-D", "data", "-k", "", *place], **self._options):
            eventually(
                lambda: subprocess.run([programs / "pg_isready", "-q", *place]).returncode == 0
            )
            yield


def test_a_models_life_and_an_outage(tmp_path, classifier_file):
    redis_port = free_port()
    redis = [REDIS, "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
    with tempfile.TemporaryDirectory() as folder:
        database = PostgreSQL(folder)
        urls = {"ROOST_DATABASE_URL": database.url}
        urls["ROOST_REDIS_URL"] = f"redis://127.0.0.1:{redis_port}"
        roost = Installation(tmp_path / "home", **urls)
        try:
            with database.running(), running(redis, cwd=tmp_path):
                roost.start()
                version = roost.upload(classifier_file, labels={"tier": "1"})
                endpoint = roost.serve(version, replicas=2)
                for query, count in [("labels.tier=1", 1), ("labels.tier!=1", 0), ("labels:x", 0)]:
                    assert len(roost.call("GET", "models", filter=query)["models"]) == count

            with steady_load(roost, endpoint, [1, 2, 3], callers=1) as statuses:
                assert roost.http.get("models").status_code == 503
                eventually(lambda: "Supervisor cannot use the database" in roost.log.read_text())
                with database.running(), running(redis, cwd=tmp_path):
                    old = roost.deployed_model(endpoint)["id"]
                    roost.deploy(endpoint, roost.upload(classifier_file))
                    roost.undeploy(endpoint, old)
            assert set(statuses) == {200}
        finally:
            roost.stop()
    assert not list(roost.home.glob("*.sqlite3"))
