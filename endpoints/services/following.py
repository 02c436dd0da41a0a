"""Endpoints that follow an alias: each version that it comes to name is rolled out, once."""

import logging

from endpoints.errors import ApiError, Code
from endpoints.models import DeployedModel, Endpoint, Rollout
from endpoints.names import VersionName, parse_version_name
from endpoints.policies import traffic
from endpoints.services import deployments, revisions, rollouts, versions

logger = logging.getLogger(__name__)


def follow_aliases(since: int) -> None:
    """On the endpoints that have changed after a revision, and are not busy with another model."""
    following = Endpoint.objects.filter(revision__gt=since).exclude(follows="")
    busy = DeployedModel.objects.filter(state=DeployedModel.State.DEPLOYING).values("endpoint")
    for endpoint in following.exclude(rollouts__state__in=Rollout.ACTIVE).exclude(pk__in=busy):
        try:
            version = versions.find(parse_version_name(endpoint.follows))
            if version.pk != endpoint.followed_id:
                with revisions.change():
                    Endpoint.objects.filter(pk=endpoint.pk).update(followed=version)
                    _follow(Endpoint.objects.get(pk=endpoint.pk), parse_version_name(version.name))
        except ApiError as error:
            if error.code is not Code.NOT_FOUND:  # Else it is still being imported.
                logger.warning("%s cannot follow %s: %s", endpoint.name, endpoint.follows, error)


def _follow(endpoint: Endpoint, name: VersionName) -> None:
    """With nothing to compare it with, the version is simply deployed."""
    place = endpoint.parent, endpoint.endpoint_id, "v1"
    if not (shares := traffic.shares(endpoint.traffic_split)):
        count = endpoint.lindorm.get("instance_count", 1)
        values = {"min_replicas": count, "max_replicas": count}
        deployments.deploy(*place, version_name=name, values=values, split={traffic.NEW_MODEL: 100})
    elif all(deployments.find(endpoint, key).version.name != str(name) for key in shares):
        rollouts.start(*place, version_name=name, values={}, replaces="", rules=rollouts.UNATTENDED)
