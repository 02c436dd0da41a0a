"""Keys, routing and limits. Every front goes through here, so each exists once."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from random import random
from time import monotonic

from endpoints.errors import ApiError, invalid
from endpoints.policies.access import Grant, key_digest
from roost.gateway.calls import Call
from roost.gateway.directory import (
    Directory,
    Route,
    pinned_by_id,
    pinned_by_version,
    without_traffic,
)
from roost.gateway.http import Reply, RequestHeaders, Respond, Ticket, credentials_of, error_reply
from roost.gateway.monitoring import Monitor
from roost.gateway.options import Options
from roost.gateway.passing import Pairs, head_for_replica
from roost.gateway.peeking import deployed_model_id_in
from roost.gateway.pools import Pool
from roost.gateway.routes import RouteTable
from roost.gateway.targets import Target

PIN_HEADER = b"x-vertex-ai-deployed-model-id"
TIMEOUT_HEADER = b"x-server-timeout"
EXPIRY_S = 0.02
"""Deadlines are checked this often. A timer for each call would cost more than routing it."""


class Dispatcher:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.monitor = Monitor() if options.monitoring_path else None
        self.directory = Directory({}, options.all_public)
        self.refusals: Counter[int] = Counter()
        self._grants: dict[str, Grant] = {}
        self._pools: dict[int, Pool] = {}
        self._busy: set[Pool] = set()

    @property
    def pools(self) -> Iterable[Pool]:
        return self._pools.values()

    def apply(self, table: RouteTable) -> None:
        routes, pools = {}, {}
        for name, endpoint in table.endpoints.items():
            for deployed in endpoint.deployed:
                if pool := self._pools.pop(deployed.pk, None):
                    pool.update(endpoint, deployed)
                pools[deployed.pk] = pool or Pool(name, endpoint, deployed)
            own = {deployed.deployed_model_id: pools[deployed.pk] for deployed in endpoint.deployed}
            by_percent = [own[key] for key, share in endpoint.split.items() for _ in range(share)]
            routes[name] = Route(endpoint, own, by_percent)
        for undeployed in self._pools.values():
            undeployed.connect(frozenset())
        self._grants, self._pools = table.grants, pools
        self.directory = Directory(routes, self.options.all_public)

    def grant_of(self, headers: RequestHeaders) -> Grant | None:
        return self._grants.get(key_digest(credentials_of(headers)))

    def find(self, target: Target, headers: RequestHeaders) -> Route:
        return self.directory.find(target, self.grant_of(headers))

    def admit(self, target: Target, headers: RequestHeaders, pairs: Pairs | None = None) -> Ticket:
        """Raise unless the request can be routed. It needs no body, so ask before reading one."""
        route = self.find(target, headers)
        by_percent, by_id = route.by_percent, route.pools if target.verb == "explain" else None
        if target.version or target.label:
            by_percent = [pinned_by_version(route, target)] * 100
        elif pin := target.deployed_model_id or headers.get(PIN_HEADER, b"").decode("latin-1"):
            by_percent = [pinned_by_id(route.pools, pin)] * 100
        if not (by_percent or by_id):
            raise without_traffic(target)
        timeout_s: float = route.row.timeout_s
        if self.options.rest_timeout_s and ".grpc." not in target.verb:
            timeout_s = min(timeout_s, self.options.rest_timeout_s)
        if TIMEOUT_HEADER in headers:
            timeout_s = min(timeout_s, _seconds(headers[TIMEOUT_HEADER]))
        return Ticket(
            target, head_for_replica(target, headers, pairs), by_percent, timeout_s, by_id
        )

    def dispatch(self, ticket: Ticket, body: bytes, respond: Respond) -> Call | None:
        """`respond` is called exactly once, possibly before this returns."""
        by_percent = ticket.by_percent
        if ticket.by_id is not None:
            try:
                if named := deployed_model_id_in(body):
                    by_percent = [pinned_by_id(ticket.by_id, named)] * 100
                if not by_percent:
                    raise without_traffic(ticket.target)
            except ApiError as error:
                respond(*self.refuse(error, ticket.target))
                return None
        if self.monitor is not None:
            respond = self.monitor.watch(ticket.target, respond)
        pool = by_percent[int(random() * 100)]
        if pool not in self._busy:
            if not self._busy:
                asyncio.get_running_loop().call_later(EXPIRY_S, self._expire)
            self._busy.add(pool)
        call = Call(pool, ticket, len(body), respond)
        pool.submit(call, body)
        return call

    def refuse(self, error: ApiError, target: Target) -> Reply:
        self.refusals[error.http_status] += 1
        return error_reply(error, target.errors)

    def _expire(self) -> None:
        now = monotonic()
        for pool in list(self._busy):
            pool.expire(now)
        self._busy = {pool for pool in self._busy if pool.open_calls}
        if self._busy:
            asyncio.get_running_loop().call_later(EXPIRY_S, self._expire)


def _seconds(header: bytes) -> float:
    try:
        if (seconds := float(header)) > 0:
            return seconds
    except ValueError:
        pass
    raise invalid("X-Server-Timeout must be a number of seconds above zero.")
