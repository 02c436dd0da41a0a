"""A server as a predictor, so that it also has explanations and the dialects of tensors."""

import http.client
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

from workers.dialects import json_text
from workers.dialects.base import Answered, Served
from workers.link import ERROR, REPLY
from workers.orders import Serve
from workers.replica.batching import Batcher
from workers.replica.explaining import Explanations
from workers.replica.jobs import Failure, Result, media_type_of
from workers.replica.reading import readers_of
from workers.runtimes.predictor import PredictorRuntime
from workers.servers.upstream import CANCELLED, Ending


class _Client(threading.local):
    """A predictor that asks the server. Each thread has its own timeout."""

    timeout_s = 60

    def __init__(self, port: int, route: str) -> None:
        self._port, self._route = port, route

    def predict(self, body: Any) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, self.timeout_s)) as client:
            client.request(
                "POST", self._route, json_text.write(body), {"Content-Type": "application/json"}
            )
            reply = client.getresponse()
            content = reply.read()
        if reply.status != 200:
            problem = f"the server said {reply.status}: {content[:300].decode(errors='replace')}"
            raise (ValueError if reply.status < 500 else RuntimeError)(problem)
        return json_text.parse(content)


class Asker:
    """Answers the calls that the server cannot, by asking it for plain predictions."""

    def __init__(self, order: Serve, port: int, route: str) -> None:
        self._client = _Client(port, route)
        runtime = PredictorRuntime(self._client, order.signature.interface)
        self.explanations = Explanations(runtime, order.explanation_spec, None, None)
        self._batcher = Batcher(runtime)
        served = Served(order.name, order.version)
        self._reader_for = readers_of(runtime.signature, served, self.explanations)

    def answer(
        self, head: bytes, body: bytes, timeout_s: int, is_wanted: Callable[[], bool]
    ) -> Ending:
        """It blocks, so call it in a thread."""
        self._client.timeout_s = timeout_s
        result: Result = None
        try:
            job = self._reader_for(head)(None, 0, body)
            while is_wanted() and (result := self._batcher.run([job])[0]) is None:
                pass
        except Answered as answered:
            return REPLY, 200, b"", answered.body
        except Exception as error:
            result = Failure.of(error)
        if isinstance(result, bytes):
            return REPLY, 200, media_type_of(job, result), result
        if isinstance(result, Failure):
            return ERROR, result.status, b"", result.message.encode(errors="replace")
        return CANCELLED
