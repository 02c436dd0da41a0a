"""Models and their versions, once imported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from endpoints.errors import failed_precondition, invalid, not_found
from endpoints.models import Alias, BatchJob, DeployedModel, Endpoint, Operation, Version
from endpoints.names import DEFAULT_ALIAS, VersionName
from endpoints.services import audit, edits, operations, revisions

MAX_ALIASES = 64


def find(name: VersionName) -> Version:
    versions = Version.objects.select_related("model").filter(
        model__project=name.parent.project,
        model__location=name.parent.location,
        model__model_id=name.model_id,
    )
    wanted = name.version or DEFAULT_ALIAS
    if wanted.isdecimal() and len(wanted) < 19:
        version = versions.filter(number=int(wanted)).first()
    else:
        version = versions.filter(aliases__name=wanted).first()
    if version is None:
        raise not_found(f"Model {name}")
    return version


def update(
    name: VersionName, etag: str, of_model: Mapping[str, Any], of_version: Mapping[str, Any]
) -> Version:
    with revisions.routing_change():  # Predictions carry the display name.
        version = find(name)
        edits.check_etag(version, etag)
        edits.assign(version.model, of_model)
        edits.assign(version, of_version)
        Endpoint.touch(deployed_models__version__model=version.model)
        audit.record("UpdateModel", version.name, model=of_model, version=of_version)
    return version


def merge_aliases(name: VersionName, aliases: Sequence[str]) -> Version:
    with revisions.routing_change():  # An alias is also a label of the short dialects.
        version = find(name)
        assign_aliases(version, aliases)
        version.save()
        audit.record("MergeVersionAliases", version.name, aliases=aliases)
    return version


def assign_aliases(version: Version, aliases: Iterable[str]) -> None:
    """Add each alias, taking it from any other version, or remove it if it starts with "-"."""
    for alias in aliases:
        if alias == f"-{DEFAULT_ALIAS}":
            raise invalid("The default alias cannot be removed: give it to another version.")
        if alias.startswith("-"):
            version.aliases.filter(name=alias[1:]).delete()
        else:
            Alias.objects.update_or_create(
                model=version.model, name=alias, defaults={"version": version}
            )
    if version.aliases.count() > MAX_ALIASES:
        raise invalid(f"A version has at most {MAX_ALIASES} aliases.")
    Endpoint.touch(deployed_models__version__model=version.model)
    Endpoint.touch(follows__startswith=version.model.name)


def delete_model(name: VersionName, api_version: str) -> Operation:
    if name.version:
        raise invalid("This deletes the whole model. For one version, call :deleteVersion.")
    with revisions.change():
        model = find(name).model
        _refuse_if_in_use(model.versions.all())
        model.delete()
        return _deleted(Operation.Kind.DELETE_MODEL, name, api_version)


def delete_version(name: VersionName, api_version: str) -> Operation:
    with revisions.change():
        version = find(name)
        if version.aliases.filter(name=DEFAULT_ALIAS).exists():
            raise failed_precondition(
                "This is the default version: make another the default, or delete the model."
            )
        _refuse_if_in_use([version])
        version.delete()
        return _deleted(Operation.Kind.DELETE_MODEL_VERSION, name, api_version)


def _refuse_if_in_use(versions: Iterable[Version]) -> None:
    if deployed := DeployedModel.objects.filter(version__in=versions).first():
        raise failed_precondition(f"It is deployed on {deployed.endpoint.name}: undeploy it first.")
    if job := BatchJob.objects.filter(version__in=versions, state__in=BatchJob.ACTIVE).first():
        raise failed_precondition(f"{job.name} is using it: wait for that, or cancel it.")


def _deleted(kind: Operation.Kind, name: VersionName, api_version: str) -> Operation:
    audit.record(kind, str(name))
    return operations.begin(kind, name.parent, f"models/{name.model_id}", api_version, done=True)
