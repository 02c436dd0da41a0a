"""Keys, routing and limits. Every front goes through here, so each exists once."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from random import random
from time import monotonic
from typing import NamedTuple

from endpoints.errors import ApiError, failed_precondition, invalid, not_found
from endpoints.policies.access import Action, Grant, authorise, key_digest
from roost.gateway.calls import Call
from roost.gateway.http import (
    Reply,
    RequestHeaders,
    Respond,
    Target,
    Ticket,
    credentials_of,
    error_reply,
)
from roost.gateway.pools import Pool
from roost.gateway.routes import RouteTable
from workers.link import CallHead

PIN_HEADER = b"x-vertex-ai-deployed-model-id"
METHOD_HEADER = b"x-roost-method"
TIMEOUT_HEADER = b"x-server-timeout"
EXPIRY_S = 0.02
"""Deadlines are checked this often. A timer for each call would cost more than routing it."""


class Route(NamedTuple):
    """An endpoint, as the gateway needs it."""

    public: bool
    pools: dict[str, Pool]
    by_percent: list[Pool]


class Dispatcher:
    def __init__(self) -> None:
        self.refusals: Counter[int] = Counter()
        self._grants: dict[str, Grant] = {}
        self._routes: dict[str, Route] = {}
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
            routes[name] = Route(endpoint.public, own, by_percent)
        for undeployed in self._pools.values():
            undeployed.connect(frozenset())
        self._grants, self._routes, self._pools = table.grants, routes, pools

    def grant_of(self, headers: RequestHeaders) -> Grant | None:
        return self._grants.get(key_digest(credentials_of(headers)))

    def admit(self, target: Target, headers: RequestHeaders) -> Ticket:
        """Raise unless the request can be routed. It needs no body, so ask before reading one."""
        route = self._routes.get(target.name)
        if route is None or not route.public:
            authorise(self.grant_of(headers), Action.PREDICT, target.project, target.endpoint_id)
        if route is None:
            raise not_found(f"Endpoint {target.name}")
        by_percent = route.by_percent
        if PIN_HEADER in headers:
            by_percent = [_pinned(route, headers[PIN_HEADER])] * 100
        if not by_percent:
            raise failed_precondition(f"No deployed model takes traffic on {target.name}.")
        timeout_s: float = by_percent[0].timeout_s
        if TIMEOUT_HEADER in headers:
            timeout_s = min(timeout_s, _seconds(headers[TIMEOUT_HEADER]))
        return Ticket(target, _head_for_replica(target, headers), by_percent, timeout_s)

    def dispatch(self, ticket: Ticket, body: bytes, respond: Respond) -> Call:
        """`respond` is called exactly once, possibly before this returns."""
        pool = ticket.by_percent[int(random() * 100)]
        if pool not in self._busy:
            if not self._busy:
                asyncio.get_running_loop().call_later(EXPIRY_S, self._expire)
            self._busy.add(pool)
        call = Call(pool, ticket, len(body), respond)
        pool.submit(call, body)
        return call

    def refuse(self, error: ApiError) -> Reply:
        self.refusals[error.http_status] += 1
        return error_reply(error)

    def _expire(self) -> None:
        now = monotonic()
        for pool in list(self._busy):
            pool.expire(now)
        self._busy = {pool for pool in self._busy if pool.open_calls}
        if self._busy:
            asyncio.get_running_loop().call_later(EXPIRY_S, self._expire)


def _head_for_replica(target: Target, headers: RequestHeaders) -> bytes:
    """Only these few headers, so never a key or a cookie."""
    names = [METHOD_HEADER] + [b"content-type", b"accept"] * (target.verb != "predict")
    values = (headers.get(name, b"")[:256].decode("latin-1") for name in names)
    return CallHead(target.verb, *values).to_bytes()


def _pinned(route: Route, header: bytes) -> Pool:
    deployed_model_id = header.decode("latin-1")
    if deployed_model_id not in route.pools:
        raise not_found(f"Deployed model {deployed_model_id[:40]} of this endpoint")
    return route.pools[deployed_model_id]


def _seconds(header: bytes) -> float:
    try:
        if (seconds := float(header)) > 0:
            return seconds
    except ValueError:
        pass
    raise invalid("X-Server-Timeout must be a number of seconds above zero.")
