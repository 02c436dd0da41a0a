"""Follows the database in a thread, so that no request ever waits for it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from django.db.models import QuerySet

from endpoints import bells
from endpoints.background import Every, Follower
from endpoints.models import (
    Alias,
    Control,
    DeployedModel,
    Endpoint,
    Gateway,
    Key,
    Replica,
    Rollout,
    Worker,
)
from endpoints.policies.access import Grant
from endpoints.policies.placement import State
from endpoints.policies.rollouts import Rules
from endpoints.services import fleet, keys, revisions
from roost.listeners import Peer


class Place(NamedTuple):
    door: Peer
    token: str
    replica: int


class DeployedRow(NamedTuple):
    pk: int
    deployed_model_id: str
    model: str
    version_id: str
    display_name: str
    aliases: frozenset[str]
    places: frozenset[Place]
    is_available: bool
    """Whether a replica is ready, or only needs waking."""
    is_repeatable: bool
    idle_s: int
    """0 if it never sleeps."""


class RolloutRow(NamedTuple):
    pk: int
    step: int
    current_id: str
    candidate_id: str
    rules: Rules


class EndpointRow(NamedTuple):
    pk: int
    name: str
    project: str
    location: str
    endpoint_id: str
    public: bool
    timeout_s: int
    rate_limit: int
    log_rate: float
    sticky_header: bytes
    split: dict[str, int]
    deployed: list[DeployedRow]
    rollout: RolloutRow | None
    version_states: dict[str, list[str]]
    lindorm: str
    """Its settings, as a CallHead has them."""
    created: int


class Changes(NamedTuple):
    endpoints: dict[int, EndpointRow | None]
    """None for one that is deleted."""
    grants: dict[str, Grant] | None
    """All of them, by the key's digest, if any has changed."""
    controls: list[Peer]
    secret: str
    """What passes are signed with."""


class Reader:
    """Reads what has changed since it last did. Call it in a snapshot."""

    def __init__(self) -> None:
        self.revision = -1
        self._endpoints: set[int] = set()
        self._keys = 0

    def read(self) -> Changes:
        revision, changed = revisions.current(), {"revision__gt": self.revision}
        endpoints: dict[int, EndpointRow | None] = {
            row.pk: row for row in _endpoint_rows(Endpoint.objects.filter(**changed))
        }
        known = self._endpoints | endpoints.keys()
        if Endpoint.objects.count() != len(known):
            endpoints |= dict.fromkeys(known - set(Endpoint.objects.values_list("pk", flat=True)))
        grants = None
        if Key.objects.filter(**changed).exists() or Key.objects.count() != self._keys:
            grants = {key.digest: key.grant for key in Key.objects.all()}
        controls = [Peer(c.address, c.certificate) for c in Control.objects.order_by("-seen_time")]
        self.revision, self._keys = revision, self._keys if grants is None else len(grants)
        self._endpoints = known - {pk for pk, row in endpoints.items() if row is None}
        return Changes(endpoints, grants, controls, keys.signing_secret())


def _endpoint_rows(endpoints: QuerySet[Endpoint]) -> Iterator[EndpointRow]:
    if not (found := list(endpoints)):
        return
    deployed = _deployed_rows(endpoints)
    running = Rollout.objects.filter(endpoint__in=endpoints, state=Rollout.State.RUNNING)
    rollouts = {
        r.endpoint_id: RolloutRow(r.pk, r.step, r.current_id, r.candidate_id, r.rules)
        for r in running
    }
    for e in found:
        yield EndpointRow(
            e.pk,
            e.name,
            e.project,
            e.location,
            e.endpoint_id,
            e.public,
            e.timeout_s,
            e.rate_limit,
            e.log_rate,
            e.sticky_header.lower().encode(),
            e.traffic_split,
            deployed[e.pk],
            rollouts.get(e.pk),
            e.version_states,
            f"{e.lindorm.get('stream_mode', 'off')} {e.lindorm.get('max_batch_size', '')}",
            int(e.create_time.timestamp()),
        )


def _deployed_rows(endpoints: QuerySet[Endpoint]) -> defaultdict[int, list[DeployedRow]]:
    """By endpoint, oldest first."""
    serving = DeployedModel.objects.filter(
        endpoint__in=endpoints, state=DeployedModel.State.SERVING
    )
    places, available = defaultdict(set), set()
    routable = Replica.objects.filter(deployed_model__in=serving, retired_revision=None)
    with_doors = Worker.objects.filter(pk__in=routable.values("worker")).exclude(door="")
    doors = {worker.pk: (Peer(worker.door, worker.door_key), worker.token) for worker in with_doors}
    for deployed_pk, state, worker_pk, pk in routable.filter(worker__in=doors).values_list(
        "deployed_model", "state", "worker", "pk"
    ):
        if state != State.UNWELL:
            places[deployed_pk].add(Place(*doors[worker_pk], pk))
        if state in (State.READY, State.ASLEEP):
            available.add(deployed_pk)

    aliases = defaultdict(set)
    in_use = Alias.objects.filter(version__in=serving.values("version"))
    for version_pk, alias in in_use.values_list("version", "name"):
        aliases[version_pk].add(alias)

    rows = defaultdict(list)
    of_model = (f"version__model__{f}" for f in ("project", "location", "model_id", "display_name"))
    needed = "endpoint", "deployed_model_id", "state", "min_replicas", "idle_s", *of_model
    needed += "version__number", "version__is_repeatable"
    for row in serving.select_related("version__model").only(*needed).order_by("pk"):
        version = row.version
        rows[row.endpoint_id].append(
            DeployedRow(
                row.pk,
                row.deployed_model_id,
                version.model.name,
                str(version.number),
                version.model.display_name,
                frozenset(aliases[version.pk]),
                frozenset(places[row.pk]),
                row.pk in available,
                version.is_repeatable,
                row.idle_s if row.sleeps else 0,
            )
        )
    return rows


class RouteFollower(Follower):
    def __init__(
        self, name: str, apply: Callable[[Changes], None], count: Callable[[int], None]
    ) -> None:
        """`apply` returns once the changes are in force. `count` is told how many gateways live."""
        super().__init__()
        self._gateway = name
        self._apply, self._count = apply, count
        self._reader = Reader()
        self._reported = -1
        self._heartbeat = Every(revisions.HEARTBEAT_S)

    def tick(self) -> None:
        if revisions.current() != self._reader.revision:
            with revisions.snapshot():
                self._apply(self._reader.read())
        if (revision := self._reader.revision) != self._reported:
            fleet.report_gateway(self._gateway, revision)
            self._reported = revision
            bells.ring_all()  # Drains and operations are waiting for this.
        elif self._heartbeat():
            fleet.report_gateway(self._gateway, revision)
            self._count(
                max(1, Gateway.objects.filter(seen_time__gt=revisions.alive_since()).count())
            )
