"""Rate limits, as buckets of tokens. A request never waits for Redis, which settles up later."""

import asyncio
import logging
from time import monotonic
from typing import Any

from endpoints.errors import ApiError, Code

logger = logging.getLogger(__name__)

SETTLE_S = 0.1
RETRY_S = 2.0
FORGOTTEN_AFTER_S = 60


class Bucket:
    """It holds a second's worth."""

    def __init__(self, rate: float, holder: str = "") -> None:
        self.rate = self.own_rate = self._tokens = rate
        self.spent = 0
        """Since the last settling."""
        self.refusal = ApiError(
            Code.RESOURCE_EXHAUSTED, f"The {holder} is limited to {rate:,g} requests a second."
        )
        self.used_at = monotonic()

    def has_token(self) -> bool:
        now, rate = monotonic(), self.own_rate
        self._tokens = min(max(1.0, rate), self._tokens + (now - self.used_at) * rate)
        self.used_at = now
        return self._tokens >= 1

    def spend(self) -> None:
        self._tokens -= 1
        self.spent += 1

    def take(self) -> bool:
        if has_token := self.has_token():
            self.spend()
        return has_token

    def charge(self, tokens: int) -> None:
        """For what other gateways let through. A debt is paid off before anything else passes."""
        self._tokens -= tokens


class Limits:
    def __init__(self) -> None:
        self.gateways = 1
        self._buckets: dict[str, Bucket] = {}
        self._totals: dict[str, int] = {}
        self._is_shared = False

    def bucket(self, holder: str, rate: int) -> Bucket:
        if holder not in self._buckets or self._buckets[holder].rate != rate:
            self._buckets[holder] = Bucket(rate, holder)
            self._share_out()
        return self._buckets[holder]

    def count_gateways(self, gateways: int) -> None:
        self.gateways = gateways
        self._share_out()

    def _share_out(self) -> None:
        """With no word from the others, each gateway allows an equal part."""
        for bucket in self._buckets.values():
            bucket.own_rate = bucket.rate / (1 if self._is_shared else self.gateways)

    async def share(self, redis_url: str) -> None:
        while not self._buckets:
            await asyncio.sleep(SETTLE_S * 5)
        import redis.asyncio

        client = redis.asyncio.from_url(redis_url, socket_timeout=1, socket_connect_timeout=1)
        while True:
            try:
                await self._settle(client)
            except (OSError, redis.RedisError) as error:
                if self._is_shared:
                    logger.warning("Rate limits cannot be shared through Redis: %s", error)
                self._set_shared(False)
                self._totals.clear()
                await asyncio.sleep(RETRY_S)
            await asyncio.sleep(SETTLE_S)

    def _set_shared(self, is_shared: bool) -> None:
        if is_shared != self._is_shared:
            self._is_shared = is_shared
            self._share_out()

    async def _settle(self, client: Any) -> None:
        since = monotonic() - 1
        if not (used := {name: b for name, b in self._buckets.items() if b.used_at > since}):
            self._totals.clear()
            return
        spent, pipeline = {}, client.pipeline(transaction=False)
        for name, bucket in used.items():
            spent[name], bucket.spent = bucket.spent, 0
            pipeline.incrby(f"roost:spent:{name}", spent[name])
            pipeline.expire(f"roost:spent:{name}", FORGOTTEN_AFTER_S)
        totals = dict(zip(used, (await pipeline.execute())[::2], strict=True))
        for name in totals.keys() & self._totals.keys():
            used[name].charge(max(0, totals[name] - self._totals[name] - spent[name]))
        self._totals = totals
        self._set_shared(True)
