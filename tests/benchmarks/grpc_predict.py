"""gRPC's two Predicts, beside plain grpcio servers that call the model. All use TLS.

Run as a module, with a model, a port and a certificate, this is such a server.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import grpc
import numpy as np
from google.protobuf import json_format

from roost.gateway.grpc.messages import kind_of
from tests.benchmarks.libraries import load as load_model
from tests.benchmarks.loads import h2load
from tests.benchmarks.throughput import wait_until_quiet
from tests.support.installation import PARENT
from tests.support.waiting import free_port
from workers.dialects.tfserving.protos import messages

PEER_PROCESSES, PEER_THREADS = 2, 2
FLOAT = 1
"""TensorFlow's number for float32."""


class Vertex:
    name, service = "Vertex", "google.cloud.aiplatform.v1.PredictionService"
    Request, Response = kind_of("PredictRequest"), kind_of("PredictResponse")

    def ask(self, name, workload, rows):
        request = {"endpoint": f"{PARENT}/endpoints/{name}", "instances": rows}
        return json_format.ParseDict(request, self.Request())

    def answer(self, model, request):
        rows = [[cell.number_value for cell in row.list_value.values] for row in request.instances]
        reply = self.Response()
        for answer in model(np.array(rows, np.float32)).tolist():
            reply.predictions.add().list_value.extend(answer)
        return reply

    def read(self, reply):
        return json_format.MessageToDict(reply)["predictions"]


class TfServing:
    name, service = "TF Serving", "tensorflow.serving.PredictionService"
    Request, Response = messages.PredictRequest, messages.PredictResponse

    def ask(self, name, workload, rows):
        request = self.Request(model_spec={"name": name})
        self._write(request.inputs[workload.input], np.array(rows))
        return request

    def answer(self, model, request):
        reply = self.Response()
        self._write(reply.outputs["y"], model(self._read(*request.inputs.values())))
        return reply

    def read(self, reply):
        return self._read(*reply.outputs.values())

    def _write(self, tensor, array):
        tensor.dtype, tensor.tensor_content = FLOAT, array.astype("f4").tobytes()
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)

    def _read(self, tensor):
        flat = np.frombuffer(tensor.tensor_content, "f4" if tensor.dtype == FLOAT else "f8")
        flat = flat if flat.size else np.array(tensor.float_val or tensor.double_val)
        return flat.reshape([axis.size for axis in tensor.tensor_shape.dim])


APIS = Vertex(), TfServing()


def serve(path, port, pem):
    model, server = load_model(Path(path)), grpc.server(ThreadPoolExecutor(PEER_THREADS))
    for api in APIS:
        method = grpc.unary_unary_rpc_method_handler(
            lambda request, _, api=api: api.answer(model, request),
            api.Request.FromString,
            api.Response.SerializeToString,
        )
        server.add_registered_method_handlers(api.service, {"Predict": method})
    identity = grpc.ssl_server_credentials([(Path(pem).read_bytes(),) * 2])
    server.add_secure_port(f"127.0.0.1:{port}", identity)
    server.start()
    server.wait_for_termination()


@contextmanager
def _peer(model, pem):
    """Its processes share a port."""
    port = free_port()
    command = [sys.executable, "-m", __name__, model, str(port), pem]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    processes = [subprocess.Popen(command, env=environment) for _ in range(PEER_PROCESSES)]
    try:
        wait_until_quiet()
        yield f"127.0.0.1:{port}"
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _calls_a_second(roost, address, api, request, expected, load, seconds):
    """By h2load, and for one call at a time also by grpcio's client. That checks the answer."""
    key, path = {"authorization": f"Bearer {roost.token}"}, f"/{api.service}/Predict"
    trusted = grpc.ssl_channel_credentials((roost.home / "tls/ca.pem").read_bytes())
    with grpc.secure_channel(address, trusted, [("grpc.enable_http_proxy", 0)]) as channel:
        call, metadata = channel.unary_unary(path), [*key.items()]
        reply = call(request, 60, metadata, wait_for_ready=True)
        found = api.read(api.Response.FromString(reply))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
        count, deadline = 0, time.perf_counter() + seconds
        while load.connections == 1 and time.perf_counter() < deadline:
            call(request, metadata=metadata)
            count += 1
    url = f"https://{address}{path}"
    return h2load(url, key, request, len(reply), load.connections, seconds), count / seconds


def compare(roost, name, workload, loads, seconds, rounds):
    """Yields an API, a load, a client, and the calls a second of Roost and of the peer."""
    ours = roost.call("GET", f"{roost.url}/v1/addresses")["grpc"]
    with _peer(workload.peer_models[-1], roost.home / "tls/grpc.pem") as theirs:
        for api, load in product(APIS, loads):
            request = api.ask(name, workload, workload.rows[: load.rows]).SerializeToString()
            same = api, request, workload.expected[: load.rows], load, seconds
            rates = [
                [_calls_a_second(roost, address, *same) for address in (ours, theirs)]
                for _ in range(rounds)
            ]
            by_h2load, by_python = np.median(rates, axis=0).T
            yield api.name, load, "h2load", *by_h2load
            if by_python.any():
                yield api.name, load, "grpcio", *by_python


if __name__ == "__main__":
    serve(*sys.argv[1:])
