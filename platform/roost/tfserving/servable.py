"""One of TF Serving's models, in Roost's terms: a public endpoint, and a model of the same name."""

from collections.abc import Mapping
from typing import Any

from endpoints.errors import Code
from endpoints.models import DeployedModel, Operation, Version
from endpoints.names import DEFAULT_ALIAS, DEFAULT_LOCATION, DEFAULT_PROJECT, Parent, VersionName
from endpoints.policies.traffic import NEW_MODEL
from endpoints.services import deployments, endpoints, imports, revisions, versions

MAX_REMEMBERED_VERSIONS = 100

_PARENT = Parent(DEFAULT_PROJECT, DEFAULT_LOCATION)


class Servable:
    def __init__(self, name: str, timeout_s: int) -> None:
        self.labels: dict[str, int] = {}
        self._name = name
        self._states: dict[str, tuple[str, str, str]] = {}
        self._versions = Version.objects.filter(model__model_id=name)
        values = {"display_name": name, "public": True, "timeout_s": timeout_s}
        endpoints.create(_PARENT, name, "v1", values)

    def serving(self) -> set[int]:
        return set(self._deployed_ids())

    def import_version(self, version: int, uri: str, declaration: dict[str, Any]) -> Operation:
        self._report(version, "LOADING")
        return imports.upload(
            _PARENT,
            self._name,
            "v1",
            new_model=not self._versions.exists(),
            of_model={"display_name": self._name},
            of_version={"artifact_uri": uri, "number": version},
            aliases=[],
            files={"artifact_uri": uri, "examples_uri": None, "declaration": declaration},
        )

    def deploy(self, version: int) -> Operation:
        """The highest version has all the traffic."""
        split = {NEW_MODEL: 100} if version > max(self.serving(), default=-1) else {}
        name = self._version_name(version)
        return deployments.deploy(
            _PARENT, self._name, "v1", version_name=name, values={}, split=split
        )

    def unload(self, version: int) -> Operation:
        staying = self._deployed_ids()
        leaving = staying.pop(version)
        self._report(version, "UNLOADING")
        split = {staying[max(staying)]: 100} if staying else {}
        return deployments.undeploy(_PARENT, self._name, "v1", leaving, split)

    def end(self, version: int, code: Code | None = None, message: str = "") -> None:
        """Delete a version that is not deployed, so that its number is free for another try."""
        self._report(version, "END", code, message)
        self.labels = {label: held for label, held in self.labels.items() if held != version}
        numbers = set(self._versions.values_list("number", flat=True))
        if numbers == {version}:
            versions.delete_model(VersionName(_PARENT, self._name), "v1")
        elif version in numbers:
            heir = self.labels.get(DEFAULT_ALIAS, max(numbers - {version}))
            versions.merge_aliases(self._version_name(heir), [DEFAULT_ALIAS])
            versions.delete_version(self._version_name(version), "v1")

    def set_labels(self, labels: Mapping[str, int]) -> None:
        if labels == self.labels:
            return
        with revisions.routing_change():
            for label, version in self.labels.items():
                if label not in (*labels, DEFAULT_ALIAS):
                    versions.assign_aliases(self._versions.get(number=version), [f"-{label}"])
            for label, version in labels.items():
                versions.assign_aliases(self._versions.get(number=version), [label])
        self.labels = dict(labels)

    def _report(
        self, version: int, state: str, code: Code | None = None, message: str = ""
    ) -> None:
        """What status says of a version for as long as it is not deployed."""
        self._states.pop(str(version), None)
        self._states[str(version)] = state, code.name if code else "", message
        self._states = dict(list(self._states.items())[-MAX_REMEMBERED_VERSIONS:])
        endpoints.update(_PARENT, self._name, "", {"version_states": self._states})

    def _deployed_ids(self) -> dict[int, str]:
        serving = DeployedModel.objects.filter(
            endpoint__endpoint_id=self._name, state=DeployedModel.State.SERVING
        )
        return dict(serving.values_list("version__number", "deployed_model_id"))

    def _version_name(self, version: int) -> VersionName:
        return VersionName(_PARENT, self._name, str(version))
