"""Takes one model, a step at a time, towards what its folders and its configuration say."""

import time
from typing import Any, NamedTuple

from click import echo

from endpoints.errors import Code
from endpoints.models import Operation
from roost.cli.output import printable
from roost.tfserving import versions
from roost.tfserving.config import ModelConfig
from roost.tfserving.folders import Folder, list_folders
from roost.tfserving.servable import Servable


class Loading(NamedTuple):
    """How versions are loaded, by the command's flags."""

    declaration: dict[str, Any]
    retries: int
    retry_s: float
    timeout_s: int


class Attempt(NamedTuple):
    version: int
    folder: Folder
    fingerprint: int
    operation: Operation


class Failure(NamedTuple):
    fingerprint: int
    attempts: int
    retry_at: float


class Watcher:
    def __init__(self, name: str, loading: Loading) -> None:
        self.config: ModelConfig | None = None
        """None once it has left the configuration."""
        self.is_settled = False
        self._name = name
        self._loading = loading
        self._servable = Servable(name, loading.timeout_s)
        self._folders: dict[int, Folder] = {}
        self._failures: dict[int, Failure] = {}
        self._broken: set[int] = set()
        self._attempt: Attempt | None = None
        self._leaving: dict[int, Operation] = {}
        self._complaint = ""

    def poll(self) -> None:
        """Look at the folders again. If they cannot be read, what was last seen stands."""
        complaint, base_path = "", self.config and self.config.base_path
        try:
            self._folders = list_folders(base_path) if base_path else {}
            complaint = "" if self._folders or not base_path else f"No versions under {base_path}."
        except (ImportError, OSError, ValueError) as error:
            complaint = f"{base_path} cannot be read: {error}"
        if self.config and not complaint:
            offered = versions.aspired(self.config.policy, self._folders.keys())
            if loose := sorted(
                label for label, at in self.config.labels.items() if at not in offered
            ):
                complaint = f"The label {loose[0]} names a version that is not to be served."
        if complaint not in ("", self._complaint):
            self._say(complaint)
        self._complaint, now = complaint, time.monotonic()
        self._failures = {
            version: failure
            for version, failure in self._failures.items()
            if version in self._folders
            and self._folders[version].fingerprint() == failure.fingerprint
        }
        self._broken = {
            version for version, failure in self._failures.items() if failure.retry_at > now
        }
        self.is_settled = False

    def advance(self) -> None:
        if self.is_settled:
            return
        self._finish_unloading()
        if self._attempt:
            self._follow(self._attempt)
        config, serving = self.config or ModelConfig(""), self._servable.serving()
        self._servable.set_labels(
            versions.place_labels(config.labels, self._servable.labels, serving)
        )
        changes = versions.plan(config.policy, self._folders.keys(), self._broken, serving)
        # One load at a time, so that the highest version to have loaded is the one that answers.
        if not self._attempt:
            if load := [version for version in changes.load if version not in self._leaving]:
                self._start(load[0])
            for version in changes.unload:
                self._leaving[version] = self._servable.unload(version)
        self.is_settled = not (self._attempt or self._leaving or changes.load)

    def _start(self, version: int) -> None:
        folder = self._folders[version]
        fingerprint = folder.fingerprint()
        self._say(f"Loading version {version}.")
        operation = self._servable.import_version(version, folder.uri, self._loading.declaration)
        self._attempt = Attempt(version, folder, fingerprint, operation)

    def _follow(self, attempt: Attempt) -> None:
        version, operation = attempt.version, attempt.operation
        operation.refresh_from_db()
        if not operation.done:
            return
        self._attempt = None
        imported = operation.kind == Operation.Kind.UPLOAD_MODEL
        if operation.error_code is not None:
            self._fail(attempt, Code.of_number(operation.error_code), operation.error_message)
        elif imported and attempt.folder.fingerprint() != attempt.fingerprint:
            self._say(f"Version {version} changed while it was being read.")
            self._servable.end(version)
        elif imported:
            self._attempt = attempt._replace(operation=self._servable.deploy(version))
        else:
            self._failures.pop(version, None)
            self._say(f"Version {version} is available.")

    def _fail(self, attempt: Attempt, code: Code, message: str) -> None:
        """It is tried again as soon as its files change, and otherwise a few times more."""
        version, loading = attempt.version, self._loading
        count = self._failures[version].attempts + 1 if version in self._failures else 1
        wait_s = (
            loading.retry_s if loading.retries < 0 or count <= loading.retries else float("inf")
        )
        self._failures[version] = Failure(attempt.fingerprint, count, time.monotonic() + wait_s)
        self._broken.add(version)
        self._servable.end(version, code, message.partition("\n")[0])
        self._say(f"Version {version} failed to load. {message}")

    def _finish_unloading(self) -> None:
        for version, operation in list(self._leaving.items()):
            operation.refresh_from_db()
            if operation.done:
                del self._leaving[version]
                self._servable.end(version)
                self._say(f"Version {version} is unloaded.")

    def _say(self, text: str) -> None:
        echo(f"{self._name}: {printable(text)}")
