"""Keys, routing and limits. Every front goes through here, so each exists once."""

import asyncio
import hashlib
from random import random
from time import monotonic, time

from endpoints.errors import ApiError, Code, invalid
from endpoints.policies import passes
from endpoints.policies.access import Grant, Role, key_digest
from endpoints.policies.load import REFUSALS, Load
from roost.gateway.calls import Call
from roost.gateway.directory import (
    Directory,
    Route,
    pinned_by_id,
    pinned_by_version,
    without_traffic,
)
from roost.gateway.http import (
    Observer,
    Reply,
    RequestHeaders,
    Respond,
    Ticket,
    credentials_of,
    error_reply,
    request_id_in,
)
from roost.gateway.limits import Bucket, Limits
from roost.gateway.mirrors import Mirror
from roost.gateway.monitoring import Monitor
from roost.gateway.options import Options
from roost.gateway.passing import Pairs, head_for_replica
from roost.gateway.peeking import deployed_model_id_in
from roost.gateway.pools import Pool
from roost.gateway.reporter import Seen
from roost.gateway.routes import Changes, EndpointRow
from roost.gateway.targets import Target
from roost.gateway.watches import PREDICTIONS, WATCHED, Logbook, Watch

PIN_HEADER = b"x-vertex-ai-deployed-model-id"
TIMEOUT_HEADER = b"x-server-timeout"
REPLAY_HEADER = b"x-roost-replay"
EXPIRY_S = 0.02
"""Deadlines are checked this often. A timer for each call would cost more than routing it."""


class Dispatcher:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.monitor = Monitor() if options.monitoring_path else None
        self.observers: list[Observer] = [self.monitor.saw] if self.monitor else []
        """Of every call."""
        self.directory = Directory(options.all_public)
        self.limits = Limits()
        self._grants: dict[str, Grant] = {}
        self._secret = ""
        self._routes: dict[int, Route] = {}
        self._mirrors: dict[int, Mirror] = {}
        self._logbook = Logbook()
        self._refusals = Load()
        self._busy: set[Pool] = set()
        self._used: set[Pool] = set()
        """Since the last report."""

    def apply(self, changes: Changes) -> None:
        self._secret = changes.secret
        if changes.grants is not None:
            self._grants = changes.grants
        # All out before any in, since a new endpoint may have a deleted one's name.
        old = {pk: self._routes.pop(pk) for pk in changes.endpoints.keys() & self._routes.keys()}
        for route in old.values():
            self.directory.remove(route.row)
        for pk, row in changes.endpoints.items():
            pools = {p.row.pk: p for p in old[pk].pools.values()} if pk in old else {}
            mirror = self._mirrors.pop(pk, None)
            if row is not None:
                self._routes[pk] = route = self._route(row, pools, mirror)
                self.directory.add(route)
            for undeployed in pools.values():
                for call in undeployed.close():
                    self._redirect(call, self._routes.get(pk))

    def _route(self, row: EndpointRow, earlier: dict[int, Pool], mirror: Mirror | None) -> Route:
        """It takes the pools that it keeps out of `earlier`."""
        pools = {}
        for deployed in row.deployed:
            if pool := earlier.pop(deployed.pk, None):
                pool.update(row, deployed)
            pools[deployed.deployed_model_id] = pool or Pool(row, deployed)
        # Oldest first, so that a sticky caller only ever moves to the model whose share grows.
        by_percent = [pool for key, pool in pools.items() for _ in range(row.split.get(key, 0))]
        if (rollout := row.rollout) and {rollout.current_id, rollout.candidate_id} <= pools.keys():
            if mirror is None or mirror.row != rollout:
                sides = pools[rollout.current_id], pools[rollout.candidate_id]
                mirror = Mirror(rollout, *sides, self._submit)
            self._mirrors[row.pk] = mirror
        mirror = self._mirrors.get(row.pk)
        watch = Watch(row, self._logbook, mirror) if mirror or row.log_rate else None
        return Route(row, pools, by_percent, watch)

    def _redirect(self, call: Call, route: Route | None) -> None:
        """A call that was waiting for a model to wake, which has been undeployed instead."""
        if route and route.by_percent and not call.ticket.is_pinned:
            call.pool = route.by_percent[int(random() * 100)]
            self._submit(call)
        else:
            call.refuse(ApiError(Code.UNAVAILABLE, "The deployed model was undeployed."))

    def grant_of(self, headers: RequestHeaders) -> Grant | None:
        credentials = credentials_of(headers)
        grant = self._grants.get(key_digest(credentials))
        return grant or passes.read(credentials, self._secret, time())

    def find(self, target: Target, headers: RequestHeaders) -> Route:
        return self.directory.find(target, self.grant_of(headers))

    def admit(self, target: Target, headers: RequestHeaders, pairs: Pairs | None = None) -> Ticket:
        """Raise unless the request can be routed. It needs no body, so ask before reading one."""
        route = self.directory.find(target, grant := self.grant_of(headers))
        row, by_percent, pinned = route.row, route.by_percent, None
        by_id = route.pools if target.verb == "explain" else None
        if target.version or target.label:
            pinned = pinned_by_version(route, target)
        elif pin := target.deployed_model_id or headers.get(PIN_HEADER, b"").decode("latin-1"):
            pinned = pinned_by_id(route.pools, pin)
        elif by_percent and (sticky := headers.get(row.sticky_header)):
            by_percent = [by_percent[_percentile(row.name, sticky)]] * 100
        if not (pinned or by_percent or by_id):
            raise without_traffic(target)
        timeout_s: float = row.timeout_s
        if self.options.rest_timeout_s and ".grpc." not in target.verb:
            timeout_s = min(timeout_s, self.options.rest_timeout_s)
        if TIMEOUT_HEADER in headers:
            timeout_s = min(timeout_s, _seconds(headers[TIMEOUT_HEADER]))
        # A logged request comes again by Vertex's URL, which can name any project, with its verb.
        replayed = headers.get(REPLAY_HEADER, b"").decode("latin-1")
        if is_replay := replayed in PREDICTIONS and grant is not None and grant.role is Role.ADMIN:
            target = target._replace(verb=replayed)
        watch = route.watch if target.verb in WATCHED and not is_replay else None
        return Ticket(
            target,
            head_for_replica(target, headers, pairs, row.lindorm),
            [pinned] * 100 if pinned else by_percent,
            timeout_s,
            by_id,
            is_pinned=pinned is not None,
            buckets=() if is_replay else self._buckets(row, grant),
            observers=(*self.observers, *([watch.saw] if watch else [])),
            request_id=request_id_in(headers),
            trace_parent=headers.get(b"traceparent", b""),
        )

    def _buckets(self, row: EndpointRow, grant: Grant | None) -> tuple[Bucket, ...]:
        rates = {grant.holder: grant.rate_limit} if grant else {}
        rates[f"endpoint {row.name}"] = row.rate_limit
        return tuple(self.limits.bucket(holder, rate) for holder, rate in rates.items() if rate)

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
        call = Call(by_percent[int(random() * 100)], ticket, body, respond)
        if ticket.buckets:
            for bucket in ticket.buckets:
                if not bucket.has_token():
                    self._used.add(call.pool)
                    call.pool.load.limited += 1
                    call.ticket = ticket._replace(
                        observers=tuple(self.observers)
                    )  # No model's doing.
                    call.refuse(bucket.refusal)
                    return None
            for bucket in ticket.buckets:
                bucket.spend()
        if call.pool in self._busy:  # Nearly always, and a call of a method less.
            call.pool.submit(call)
        else:
            self._submit(call)
        return call

    def _submit(self, call: Call) -> None:
        if not self._busy:
            asyncio.get_running_loop().call_later(EXPIRY_S, self._expire, monotonic())
        self._busy.add(call.pool)
        call.pool.submit(call)

    def refuse(self, error: ApiError, target: Target) -> Reply:
        statuses = self._refusals.statuses
        statuses[error.http_status] = statuses.get(error.http_status, 0) + 1
        return error_reply(error, target.errors)

    def _expire(self, last: float) -> None:
        now = monotonic()
        for pool in list(self._busy):
            pool.expire(now, now - last)
        self._used |= self._busy
        self._busy = {pool for pool in self._busy if pool.open_calls}
        if self._busy:
            asyncio.get_running_loop().call_later(EXPIRY_S, self._expire, now)

    def take_seen(self) -> Seen:
        """Since the last time."""
        loads = {pool.row.pk: pool.take_load() for pool in self._used | self._busy}
        if self._refusals.statuses:
            loads[REFUSALS], self._refusals = self._refusals, Load()
        self._used.clear()
        tallies = [(m.row, tally) for m in self._mirrors.values() if (tally := m.take())]
        return Seen(loads, tallies, self._logbook.take())


def _percentile(endpoint: str, caller: bytes) -> int:
    """The same on every gateway, and unrelated from one endpoint to the next."""
    digest = hashlib.blake2b(endpoint.encode() + caller, digest_size=8).digest()
    return int.from_bytes(digest) % 100


def _seconds(header: bytes) -> float:
    try:
        if (seconds := float(header)) > 0:
            return seconds
    except ValueError:
        pass
    raise invalid("X-Server-Timeout must be a number of seconds above zero.")
