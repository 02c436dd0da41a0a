"""From a request's head and body to its job."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from workers.dialects.base import Dialect, Served
from workers.dialects.choosing import dialect_for
from workers.link import CallHead
from workers.replica.explaining import Explanations
from workers.replica.jobs import Job, LongJob
from workers.signature import Signature

MAX_DIALECTS = 32
MAX_HEADS = 1024

Reader = Callable[[Any, int, bytes], Job]
"""It takes a link, a stream and a body."""


def readers_of(
    signature: Signature, served: Served, explanations: Explanations
) -> Callable[[bytes], Reader]:
    """Requests are merged only if they have the very same dialect, so each is made once."""

    @lru_cache(maxsize=MAX_DIALECTS)
    def shared(head: CallHead) -> Dialect:
        return dialect_for(signature, head, served)

    @lru_cache(maxsize=MAX_HEADS)
    def reader_for(raw: bytes) -> Reader:
        head = CallHead.from_bytes(raw)
        if head.verb == "explain":
            return lambda link, stream, body: LongJob(
                link, stream, explanations.answer(body, head.method)
            )
        dialect = shared(head._replace(json_bytes="", request=head.request.partition("\r")[0]))
        decode, is_predictor = dialect.decoder(head), signature.layout == "body"

        def read(link: Any, stream: int, body: bytes) -> Job:
            job = Job(link, stream, dialect, *decode(body))
            if is_predictor:
                job.decode_again = partial(decode, body)
            return job

        return read

    return reader_for
