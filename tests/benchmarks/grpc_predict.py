"""Vertex's gRPC Predict, beside a plain grpcio server that calls the library. Both use TLS.

Run as a module, with a model, a port and a certificate, this is that server.
"""

import os
import statistics
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from google.protobuf import json_format

from roost.gateway.grpc.messages import kind_of
from tests.benchmarks.peer import load as load_model
from tests.support.installation import PARENT
from tests.support.waiting import free_port

SERVICE = "google.cloud.aiplatform.v1.PredictionService"
PEER_THREADS = 4
Request, Response = kind_of("PredictRequest"), kind_of("PredictResponse")


def serve(path, port, pem):
    model = load_model(Path(path))

    def predict(request, context):
        rows = [[cell.number_value for cell in row.list_value.values] for row in request.instances]
        reply = Response()
        for answer in model(np.array(rows, np.float32)).tolist():
            reply.predictions.add().list_value.extend(answer)
        return reply

    method = grpc.unary_unary_rpc_method_handler(
        predict, Request.FromString, Response.SerializeToString
    )
    handlers = [grpc.method_handlers_generic_handler(SERVICE, {"Predict": method})]
    server = grpc.server(ThreadPoolExecutor(PEER_THREADS), handlers)
    identity = grpc.ssl_server_credentials([(Path(pem).read_bytes(),) * 2])
    server.add_secure_port(f"127.0.0.1:{port}", identity)
    server.start()
    server.wait_for_termination()


def _calls_a_second(call, content, metadata, open_calls, seconds):
    waiting, count, started = deque(), 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        if open_calls == 1:  # A future would cost the client a thread for each call.
            call(content, metadata=metadata)
        else:
            waiting.append(call.future(content, metadata=metadata))
            if len(waiting) == open_calls:
                waiting.popleft().result()
        count += 1
    for each in waiting:
        each.result()
    return count / (time.perf_counter() - started)


def compare(roost, name, workload, loads, seconds, rounds):
    """Yields a load, and the calls a second of Roost and of the peer."""
    port, tls = free_port(), roost.home / "tls"
    trusted = grpc.ssl_channel_credentials((tls / "ca.pem").read_bytes())
    addresses = roost.call("GET", f"{roost.url}/v1/addresses")["grpc"], f"127.0.0.1:{port}"
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
    channels = [grpc.secure_channel(each, trusted, options) for each in addresses]
    calls = [channel.unary_unary(f"/{SERVICE}/Predict") for channel in channels]
    key = [("authorization", f"Bearer {roost.token}")]
    peer = subprocess.Popen(
        [sys.executable, "-m", __name__, workload.path, str(port), tls / "grpc.pem"],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        for load in loads:
            request = {
                "endpoint": f"{PARENT}/endpoints/{name}",
                "instances": workload.rows[: load.rows],
                "parameters": {"method": workload.method},
            }
            content = json_format.ParseDict(request, Request()).SerializeToString()
            for call in calls:
                reply = Response.FromString(call(content, 60, key, wait_for_ready=True))
                found = json_format.MessageToDict(reply)["predictions"]
                np.testing.assert_allclose(found, workload.expected[: load.rows], rtol=0, atol=1e-5)
            pairs = [
                [_calls_a_second(call, content, key, load.connections, seconds) for call in calls]
                for _ in range(rounds)
            ]
            yield load, *map(statistics.median, zip(*pairs, strict=True))
    finally:
        peer.kill()
        peer.wait()
        for channel in channels:
            channel.close()


if __name__ == "__main__":
    serve(*sys.argv[1:])
