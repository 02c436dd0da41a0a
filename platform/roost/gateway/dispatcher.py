"""Keys, routing and limits. Every front goes through here, so each exists once."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from random import random
from time import monotonic

from endpoints.errors import ApiError, failed_precondition, invalid, not_found
from endpoints.policies.access import Action, Grant, authorise, key_digest
from roost.gateway.calls import Call
from roost.gateway.http import Reply, RequestHeaders, Respond, Target, credentials_of, error_reply
from roost.gateway.pools import Pool
from roost.gateway.routes import RouteTable

PIN_HEADER = b"x-vertex-ai-deployed-model-id"
TIMEOUT_HEADER = b"x-server-timeout"
EXPIRY_S = 0.02
"""Deadlines are checked this often. A timer for each call would cost more than routing it."""

_MAX_REMEMBERED_KEYS = 1024


class Route:
    """An endpoint, as the gateway needs it."""

    def __init__(self, public: bool, pools: dict[str, Pool], split: dict[str, int]) -> None:
        self.public = public
        self.pools = pools
        self.by_percent = [pools[key] for key, percent in split.items() for _ in range(percent)]
        self.admitted: set[bytes] = set()
        """Credentials that have passed. Each revision makes new routes, which forgets them."""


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
            routes[name] = Route(endpoint.public, own, endpoint.split)
        for undeployed in self._pools.values():
            undeployed.connect(frozenset())
        self._grants, self._routes, self._pools = table.grants, routes, pools

    def grant_of(self, headers: RequestHeaders) -> Grant | None:
        return self._grants.get(key_digest(credentials_of(headers)))

    def admit(self, target: Target, headers: RequestHeaders) -> Route:
        """Raise unless the caller may use the endpoint. It needs no body, so ask before reading."""
        route = self._routes.get(target.name)
        credentials = credentials_of(headers)
        if route is not None and (credentials in route.admitted or route.public):
            return route
        authorise(self.grant_of(headers), Action.PREDICT, target.project, target.endpoint_id)
        if route is None:
            raise not_found(f"Endpoint {target.name}")
        if len(route.admitted) < _MAX_REMEMBERED_KEYS:
            route.admitted.add(credentials)
        return route

    def dispatch(
        self, target: Target, headers: RequestHeaders, body: bytes, respond: Respond
    ) -> Call | None:
        """`respond` is called exactly once, possibly before this returns."""
        try:
            route = self.admit(target, headers)  # Routes and keys may have changed since the head.
            if PIN_HEADER in headers:
                pool = _pinned(route, headers[PIN_HEADER])
            elif route.by_percent:
                pool = route.by_percent[int(random() * 100)]
            else:
                raise failed_precondition(f"No deployed model takes traffic on {target.name}.")
            timeout_s: float = pool.timeout_s
            if TIMEOUT_HEADER in headers:
                timeout_s = min(timeout_s, _seconds(headers[TIMEOUT_HEADER]))
        except ApiError as error:
            respond(*self.refuse(error))
            return None
        if not self._busy:
            asyncio.get_running_loop().call_later(EXPIRY_S, self._expire)
        self._busy.add(pool)
        call = Call(pool, target, len(body), timeout_s, respond)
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
