"""What `compose.yaml` describes, with a network namespace in place of each container."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.support import services
from tests.support.installation import ROOST, Installation
from tests.support.services import program
from tests.support.waiting import eventually

PROJECT = Path(__file__).parents[2]
_PROGRAMS = ("docker-compose", "initdb", "ip", "redis-server", "weed", "wget")
IS_POSSIBLE = os.geteuid() == 0 and all(map(program, _PROGRAMS))
_AS_A_HOST = 'mount --bind "$0" /etc/hosts && hostname "$1" && shift && exec "$@"'


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def compose_config(folder):
    return subprocess.run(
        [program("docker-compose"), "config", "--format=json"],
        cwd=folder,
        env={"PATH": services.PATH},
        capture_output=True,
        text=True,
    )


class Host:
    def __init__(self, cluster, name, service, number):
        self.name, self.service = name, service
        self.address = f"{cluster.subnet}.{number}"
        self.folder = cluster.folder / name
        self.log = cluster.folder / f"{name}.log"
        self._cluster, self._namespace = cluster, f"{cluster.bridge}-{number}"
        self.folder.mkdir()
        self.process, self._command = None, None
        own = self._namespace
        ip("netns", "add", own)
        cluster.stack.callback(ip, "netns", "delete", own)
        cluster.stack.callback(self.stop, signal.SIGKILL)
        ip("link", "add", own, "type", "veth", "peer", "name", "eth0", "netns", own)
        ip("link", "set", own, "master", cluster.bridge, "up")
        ip("-n", own, "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            ip("-n", own, "link", "set", device, "up")

    def _inside(self, command):
        hosts = self._cluster.folder / "hosts"
        entry = ["ip", "netns", "exec", self._namespace, "unshare", "--uts", "sh", "-c", _AS_A_HOST]
        variables = {"PATH": f"{Path(sys.executable).parent}:{services.PATH}"}
        variables |= {"HOME": os.environ["HOME"], **self._cluster.image_variables}
        variables |= self.service.get("environment", {})

        def own(text):
            return re.sub(r"(^|=)/data$", rf"\g<1>{self.folder}", text)

        environment = {name: own(value) for name, value in variables.items()}
        return {"args": [*entry, hosts, self.name, *map(own, command)], "env": environment}

    def _entry(self):
        image, command = self.service.get("image", ""), self.service.get("command") or []
        if image.startswith("postgres"):
            password = self.service["environment"]["POSTGRES_PASSWORD"]
            return [*services.create_database(self.folder, password), "-h", "*"]
        return command if image.startswith("redis") else ["weed" if image else ROOST, *command]

    def start(self):
        self._command = self._command or self._entry()
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                **self._inside(self._command),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self, *command):
        done = subprocess.run(**self._inside(command), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def wait_until_healthy(self):
        _, *check = self.service["healthcheck"]["test"]

        def is_healthy():
            assert self.process.poll() is None, self.log.read_text()
            return not subprocess.run(**self._inside(check), capture_output=True).returncode

        eventually(is_healthy, 120, period_s=0.3)

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            (os.killpg if how == signal.SIGKILL else os.kill)(self.process.pid, how)
            self.process.wait(60)

    def cut_off(self):
        """Its packets vanish, and neither side is told."""
        ip("link", "set", self._namespace, "nomaster")

    def reconnect(self):
        ip("link", "set", self._namespace, "master", self._cluster.bridge)


class Cluster(Installation):
    """It has two gateways, and its clients call the first."""

    def __init__(self):
        self.stack = ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        number = secrets.randbelow(250)
        self.bridge, self.subnet = f"roost{number}", f"10.213.{number}"
        lines = re.findall(r"^ENV (.*)", (PROJECT / "Dockerfile").read_text(), re.MULTILINE)
        self.image_variables = dict(pair.split("=") for pair in " ".join(lines).split())
        self.hosts = {}

    def start(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.stop)
            self._lay_out()
            self._start_in_order()
            on_failure.pop_all()
        return self

    def stop(self):
        self.stack.close()

    def _lay_out(self):
        for name in ("Makefile", "compose.yaml"):
            shutil.copy(PROJECT / name, self.folder)
        subprocess.run(["make", "--silent", ".env"], cwd=self.folder, check=True)
        described = json.loads(compose_config(self.folder).stdout)["services"]
        ip("link", "add", self.bridge, "up", "type", "bridge")
        self.stack.callback(ip, "link", "delete", self.bridge)
        ip("address", "add", f"{self.subnet}.1/24", "dev", self.bridge)
        described["gateway"]["deploy"] = {"replicas": 2}
        for name, service in described.items():
            count = service.get("deploy", {}).get("replicas", 1)
            for own in [f"{name}-{n + 1}" for n in range(count)] if count > 1 else [name]:
                self.hosts[own] = Host(self, own, service, len(self.hosts) + 2)
        lines = [f"{host.address} {name}\n" for name, host in self.hosts.items()]
        (self.folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))

    def _start_in_order(self):
        waiting, started = dict(self.hosts), set()
        while waiting:
            due = [h for h in waiting.values() if set(h.service.get("depends_on", ())) <= started]
            for host in due:
                waiting.pop(host.name).start()
            for host in due:
                if "healthcheck" in host.service:
                    host.wait_until_healthy()
                else:
                    assert host.process.wait(120) == 0, host.log.read_text()
                started.add(host.name)
        self.url = self.url_of("gateway-1")
        self.token = self.hosts["migrate"].service["environment"]["ROOST_TOKEN"]
        self.environment = {"ROOST_URL": self.url, "ROOST_TOKEN": self.token}
        self.environment["ROOST_HOME"] = str(self.folder / "client")
        self.http = self.client(self.token)
        self.wait_until_whole()

    def url_of(self, gateway):
        return f"http://{self.hosts[gateway].address}:8080"

    def wait_until_whole(self):
        def states():
            with suppress(httpx.HTTPError, KeyError):
                return [
                    w["state"] for w in self.http.get(f"{self.url}/v1/workers").json()["workers"]
                ]

        eventually(lambda: states() == ["ready", "ready"], 120, period_s=0.2)

    def upload(self, path):
        """By the command, since no worker could read a path of the client's."""
        name = f"m{secrets.token_hex(4)}"
        version = self.run_json("deploy", path, "--endpoint", name)["model"]
        self.run_json("undeploy", name)
        return f"{version['name'].partition('@')[0]}@1"
