"""Follows the database in a thread, so that no request ever waits for it."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from endpoints import bells
from endpoints.background import Every, Follower
from endpoints.models import Alias, DeployedModel, Endpoint, Key, Replica
from endpoints.policies.access import Grant
from endpoints.services import fleet, revisions


class DeployedRow(NamedTuple):
    pk: int
    deployed_model_id: str
    model: str
    version_id: str
    display_name: str
    aliases: frozenset[str]
    addresses: frozenset[str]


class EndpointRow(NamedTuple):
    project: str
    location: str
    endpoint_id: str
    public: bool
    timeout_s: int
    split: dict[str, int]
    deployed: list[DeployedRow]
    version_states: dict[str, list[str]]


class RouteTable(NamedTuple):
    grants: dict[str, Grant]
    """By the key's digest."""
    endpoints: dict[str, EndpointRow]
    """By resource name."""


def read_table() -> RouteTable:
    addresses = defaultdict(set)
    routable = Replica.objects.filter(retired_revision=None).exclude(address="")
    for deployed_pk, address in routable.values_list("deployed_model", "address"):
        addresses[deployed_pk].add(address)

    aliases = defaultdict(set)
    in_use = Alias.objects.filter(version__deployed_models__isnull=False)
    for version_pk, alias in in_use.values_list("version", "name"):
        aliases[version_pk].add(alias)

    deployed = defaultdict(list)
    serving = DeployedModel.objects.filter(state=DeployedModel.State.SERVING)
    bulky = "explanation_spec", "explanations", "version__explanation_spec", "version__signature"
    for row in serving.select_related("version__model").defer(*bulky):
        model = row.version.model
        deployed[row.endpoint_id].append(
            DeployedRow(
                row.pk,
                row.deployed_model_id,
                model.name,
                str(row.version.number),
                model.display_name,
                frozenset(aliases[row.version_id]),
                frozenset(addresses[row.pk]),
            )
        )
    return RouteTable(
        {key.digest: key.grant for key in Key.objects.all()},
        {
            e.name: EndpointRow(
                e.project,
                e.location,
                e.endpoint_id,
                e.public,
                e.timeout_s,
                e.traffic_split,
                deployed[e.pk],
                e.version_states,
            )
            for e in Endpoint.objects.all()
        },
    )


class RouteFollower(Follower):
    def __init__(self, name: str, apply: Callable[[RouteTable], None]) -> None:
        """`apply` returns once the table is in force."""
        super().__init__()
        self._gateway = name
        self._apply = apply
        self._revision: int | None = None
        self._heartbeat = Every(revisions.HEARTBEAT_S)

    def tick(self) -> None:
        revision = revisions.current()
        if revision != self._revision:
            with revisions.snapshot():
                revision, table = revisions.current(), read_table()
            self._apply(table)
        if self._heartbeat() or revision != self._revision:
            fleet.report_gateway(self._gateway, revision)
        if revision != self._revision:
            self._revision = revision
            bells.ring_all()  # Drains and operations are waiting for this.
