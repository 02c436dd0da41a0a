"""A user's own server. It is shipped as an artifact, and needs only the standard library."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

state = {"well": True, "sent": 0, "calls": 0}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name, _, query = self.path.lstrip("/").partition("?")
        if self.path == os.environ["AIP_PREDICT_ROUTE"]:
            name = "predict"
        getattr(self, f"on_{name}", self.echo)(body, query)

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_PATCH = answer

    def send(self, value, status=200, headers=()):
        content = value if isinstance(value, bytes) else json.dumps(value, indent=1).encode()
        self.send_response(status)
        for pair in [("Content-Length", len(content)), *headers]:
            self.send_header(*pair)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def stream(self, chunks):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def echo(self, body, query):
        seen = {"method": self.command, "path": self.path, "body": body.hex()}
        seen["headers"] = [(name.lower(), value) for name, value in self.headers.items()]
        mine = [
            ("X-Mine", "a"),
            ("X-Mine", "b"),
            ("Set-Cookie", "a=b"),
            ("X-Vertex-AI-Model", "lie"),
        ]
        self.send(seen, 418, [("Content-Type", "application/x-echo"), *mine])

    def on_predict(self, body, query):
        if b"busy" in body:
            return self.send({}, 503)
        try:
            self.send(
                {
                    "predictions": [sum(row) for row in json.loads(body)["instances"]],
                    "model": "mine",
                }
            )
        except (TypeError, ValueError):
            self.send({"detail": "no sum"}, 422)

    def on_health(self, body, query):
        self.send({}, 200 if state["well"] else 503)

    def on_state(self, body, query):
        self.send(
            state
            | {
                "argv": sys.argv[1:],
                "variables": dict(os.environ),
                "files": [path.name for path in Path().iterdir()],
            }
        )

    def on_scribble(self, body, query):
        self.send(Path(query).write_text("mine"))

    def on_ail(self, body, query):
        self.send(state.update(well=False))
        time.sleep(float(query))
        state["well"] = True

    def on_words(self, body, query):
        def words():
            yield from ("안녕 ".encode(), "🐦".encode())
            time.sleep(float(query))

        self.stream(words())

    def on_flood(self, body, query):
        def blocks():
            for state["sent"] in range(int(query)):
                yield bytes(1 << 16)

        self.stream(blocks())

    def on_sized(self, body, query):
        self.send(bytes(int(query)))

    def on_unframed(self, body, query):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nto the end")
        self.close_connection = True

    def on_broken(self, body, query):
        state["calls"] += 1
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n" * bool(query)
        )
        self.close_connection = True

    def on_exit(self, body, query):
        os._exit(3)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    address = os.environ.get("TOY_HOST", "127.0.0.1"), int(os.environ["AIP_HTTP_PORT"])
    ThreadingHTTPServer(address, Handler).serve_forever()
