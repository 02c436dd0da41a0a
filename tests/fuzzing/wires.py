"""What comes over a connection. It means the same wherever the network cuts it."""

import asyncio
import gzip
import re
import zlib

from endpoints.errors import ApiError
from roost.gateway.bodies import BodyReader
from tests.fuzzing import Target
from tests.fuzzing.mutations import cut_up
from tests.support.gateway import ENDPOINT, KEY, Transport, gateway_here, request
from workers.link import CHUNK, HEADER, REQUEST, Link


class _Repeater(Link):
    def __init__(self, *pieces):
        super().__init__()
        self.written = bytearray()
        self.transport = Transport(self, self.written.extend)
        for piece in pieces:
            self.data_received(piece)
            self.flush()

    def frame_received(self, *frame):
        self.queue(*frame)


def _check_link(data):
    """Each whole frame is written again as it came, and only part of one is held back."""
    written = _Repeater(data).written
    assert data.startswith(written)
    assert _Repeater(*cut_up(data)).written == written
    if len(rest := data[len(written) :]) >= HEADER.size:
        _, _, head_bytes, _, body_bytes, *_ = HEADER.unpack_from(rest)
        assert len(rest) < HEADER.size + head_bytes + body_bytes


def _frame(kind, head, body):
    return HEADER.pack(kind, 200, len(head), 7, len(body), 1, 2) + head + body


LINK = Target(
    _check_link,
    [_frame(REQUEST, b"predict", b"{}") * 2, _frame(CHUNK, b"", b"") + _frame(9, b"", b"x" * 99)],
    [b"\0", b"\1", b"\0" * 8],
)


_OWN_ID = re.compile(rb"x-request-id: .*\n")


def _check_http(data):
    """Both fronts give the same replies, in order, until a connection is ended by a refusal."""
    data = data.replace(b"HEAD ", b"GET ")  # Its reply cannot be parsed without its request.
    one_by_one = [*filter(None, re.split(rb"(?=POST /|GET /)", data))]
    with gateway_here() as gateway:
        clients = [gateway.connect(quick=False).send(*one_by_one)]
        clients += [gateway.connect().send(*each) for each in (one_by_one, [data], cut_up(data))]
        found = [[(s, _OWN_ID.sub(b"", body)) for s, body in each.replies()] for each in clients]
        if any(b"not valid HTTP" in client.received or not client.received for client in clients):
            found = [[r for r in each if b"not valid HTTP" not in r[1]] for each in found]
        if all(client.transport.closed for client in clients):
            found = [each[: min(map(len, found))] for each in found]
        assert all(each == found[0] for each in found), found
        assert all(status < 500 for each in found for status, _ in each)
        assert len({client.transport.closed for client in clients}) == 1
        assert not any(client.transport.paused > client.transport.closed for client in clients)
    assert not gateway.pool.open_calls


_CHUNKED = b"Transfer-Encoding: chunked"
_PLAIN = request(b'{"instances": [1]}', KEY)

HTTP = Target(
    _check_http,
    [
        _PLAIN,
        _PLAIN + request(b"2\r\n{}\r\n0\r\n\r\n", KEY, _CHUNKED) + _PLAIN,
        request(b"a", KEY, b"X-A: 1", path=f"/v1/{ENDPOINT}/invoke/a?b=c", method="GET") * 2,
        request(b"a", KEY, b"Inference-Header-Content-Length: 1", path="/v2/models/e/infer"),
        request(b"{}", path="/v1/models/e/versions/1:predict") + _PLAIN,
        request(b'{"model": "e"}', KEY, b"Expect: 100-continue", path="/v1/embeddings"),
        request(b'{"deployedModelId": "1"}', KEY, path=f"/v1/{ENDPOINT}:explain"),
        request(b'{"httpBody": {"data": "YQ=="}}', KEY, path=f"/v1/{ENDPOINT}:rawPredict?$alt"),
        request(gzip.compress(b"{}", mtime=0), KEY, b"Content-Encoding: gzip"),
        request(b"{}", KEY, path="/v1/ai/models/e/infer") + request(path="/v1/keys"),
        request(b"", KEY, path="/v1/models", method="GET") + request(b"a", KEY, path="/upload/a"),
    ],
    [
        *(
            b"\r\n" + line
            for line in (
                *(KEY, _CHUNKED, b"Content-Length: 2", b"Connection: close", b" folded"),
                *(b"Connection: upgrade\r\nUpgrade: h2c", b"Upgrade: a", b"X-Server-Timeout: 9"),
                *(b"Content-Type: \xff", b"X-Request-Id: a", b"X-Roost-Replay: predict"),
            )
        ),
        *b"# ? % %00 %2F %ff / : 0 1.0 ?pretty http://a CONNECT OPTIONS /labels/a".split(),
    ],
    findings=[
        request(b"{}", KEY, b"Connection: upgrade", b"Upgrade: h2c") + _PLAIN,
        request(b"2\r\n{}\r\n0\r\n%s\r\n\r\n" % KEY, _CHUNKED),
        request(b"z\r\n", KEY, _CHUNKED),
        *(request(b"", KEY, path=f"/v1/{ENDPOINT}/invoke/{path}") for path in ("a#b", "é")),
        _PLAIN + b"nonsense\r\n\r\n",
    ],
    seeded_runs=200,
)

_INFLATED_BYTES = 2000


async def _inflate(pieces):
    messages = [{"type": "", "body": piece, "more_body": True} for piece in pieces]
    messages.append({"type": "", "body": b"", "more_body": False})
    try:
        return await BodyReader(_INFLATED_BYTES).read(
            lambda: asyncio.sleep(0, messages.pop(0)), {b"content-encoding": b"gzip"}
        )
    except ApiError:
        return None


def _check_inflate(data):
    """What it takes, `gzip` reads alike. It takes all that `gzip` writes, up to its limit."""
    try:
        expected = gzip.decompress(data)
    except (EOFError, OSError, zlib.error):
        expected = None
    whole, cut = (asyncio.run(_inflate(each)) for each in ([data], cut_up(data)))
    assert whole == cut
    assert whole in (None, expected)
    if expected is not None:
        again = asyncio.run(_inflate(cut_up(gzip.compress(expected, mtime=0))))
        assert again == (expected if len(expected) <= _INFLATED_BYTES else None)


INFLATE = Target(
    _check_inflate,
    [
        b"".join(gzip.compress(member, mtime=0) for member in members)
        for members in ([b"abc"], [b"a", b"", b"b"], [bytes(2000)], [bytes(1000), bytes(1001)])
    ],
    seeded_runs=100,
)
