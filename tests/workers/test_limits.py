"""The limits of replicas and workers. One that is costly to reach is lowered."""

import asyncio
import json
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec import to_builtins
from msgspec.structs import replace
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder

from endpoints.errors import ApiError
from tests.fuzzing.replicas import SIGNATURES, outcome
from tests.support import toys
from tests.support.explaining import answer, explanations_of
from tests.support.gateway import Transport
from tests.support.models import load, load_model, table
from tests.support.waiting import eventually
from workers.batch import client, running
from workers.batch.spec import Batch, Shaping
from workers.compiler import lookup
from workers.compiler.steps import NoPlan
from workers.dialects.tfserving.protos import messages
from workers.errors import BadRequest, Unservable
from workers.link import ERROR, HEADER, REPLY, REQUEST, CallHead
from workers.node import batches, children, environments, importing, slots
from workers.node.survey import survey
from workers.orders import Cut, ReadParquet, Ready, Serve
from workers.replica import examples, jobs, saved_models, server
from workers.replica.reading import readers_of
from workers.servers import upstream
from workers.signature import Declaration, Field, SignatureDef, Tensor


def nested(depth):
    return json.loads("[" * depth + "1" + "]" * depth)


def tensor(shape, data):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, "data": data}]}


def proto(*shape):
    x = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": n} for n in shape]}}
    return messages.PredictRequest(inputs={"x": x}).SerializeToString()


def generation(**parameters):
    return {"instances": ["a"], "parameters": parameters}


SIZES = {
    "axes, nested": (30, "saved", "tfserving.predict", lambda n: {"inputs": nested(n)}),
    "axes, flat": (30, "saved", "oip.infer", lambda n: tensor([1] * n, [1])),
    "axes, gRPC": (30, "saved", "tfserving.grpc.Predict", lambda n: proto(*[1] * n)),
    "texts": (10_000, "embed", "predict", lambda n: {"instances": ["a"] * n}),
    "pairs": (10_000, "rerank", "predict", lambda n: {"instances": [["a", "b"]] * n}),
    "characters": (200_000, "embed", "predict", lambda n: {"instances": ["a" * n]}),
    "prompts": (64, "generate", "predict", lambda n: {"instances": ["a"] * n}),
    "beams": (16, "generate", "predict", lambda n: generation(num_beams=n)),
    "stops": (16, "generate", "predict", lambda n: generation(stop=["a"] * n)),
}


def status(model, verb, body, **head):
    body = body if type(body) is bytes else json.dumps(body).encode()
    return outcome(model, body, verb, **head).status


@pytest.mark.parametrize("what", SIZES)
def test_a_request_may_reach_a_limit_and_not_pass_it(what):
    most, model, verb, body = SIZES[what]
    assert [status(model, verb, body(size)) for size in (most, most + 1)] == [200, 400]


def test_the_instances_of_a_request():
    rows = [b"[1,2,3]"] * 1_000_001
    assert status("floats", "predict", b'{"instances":[%s]}' % b",".join(rows)) == 400
    assert status("floats", "tfserving.grpc.Predict", proto(len(rows), 3)) == 400
    assert status("saved", "oip.infer", tensor([len(rows), 0], [])) == 400


def test_what_a_few_bytes_may_stand_for(monkeypatch):
    monkeypatch.setattr("workers.dialects.tfserving.grpc.MAX_FILLED_BYTES", 40)
    assert [status("saved", "tfserving.grpc.Predict", proto(n)) for n in (10, 11)] == [200, 400]
    monkeypatch.setattr("workers.dialects.tfserving.examples.MAX_CONTEXT_BYTES", 250)
    body = {"signature_name": "regress", "context": {"a": "x" * 100}}
    found = [status("saved", "tfserving.regress", body | {"examples": [{}] * n}) for n in (2, 3)]
    assert found == [200, 400]


def test_the_values_of_an_explanation_by_a_predictor(tmp_path):
    (tmp_path / "one.py").write_text(
        "class One:\n"
        "    def load(self, folder): pass\n"
        "    def predict(self, body): return [1.0] * len(body['instances'])"
    )
    explanations = explanations_of(load(tmp_path, predictor="one.One"))
    assert "the limit is 250,000" in answer(explanations, [[0] * 250_002])


def test_the_sides_of_an_image_that_xrai_explains():
    def settle(*shape):
        image, score = Tensor("x", "float32", (None, *shape)), Tensor("y", "float32", (None,))
        definitions = {"predict": SignatureDef((image,), (score,), "", independent_rows=True)}
        signature = replace(SIGNATURES["matrix"], signature_defs=definitions).for_method("predict")
        runtime = Mock(signature=signature, run=lambda _, rows: {"y": rows["x"].sum((1, 2))})
        runtime.differentiate.return_value = lambda rows, _: {"x": np.ones_like(rows["x"])}
        spec = {"parameters": {"xraiAttribution": {}}}
        return explanations_of(runtime, spec, [np.ones(shape).tolist()]).settled

    assert settle(512, 2)["outputName"] == settle(2, 512)["outputName"] == "y"
    for shape in [(513, 2), (2, 513)]:
        with pytest.raises(Unservable, match="up to 512 pixels"):
            settle(*shape)


def test_examples_are_cut_to_a_count_and_refused_past_a_size(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 2)
    for name, line in [("in.csv", "1,2,3\n"), ("in.jsonl", "[1,2,3]\n")]:
        (path := tmp_path / name).write_text(line * 3)
        read = examples.read_examples(path, SIGNATURES["floats"], Declaration())
        assert len(read.examples.instances) == 2
    monkeypatch.setattr(examples, "MAX_EXAMPLES_BYTES", path.stat().st_size - 1)
    with pytest.raises(BadRequest, match="is larger than"):
        examples.read_examples(path, SIGNATURES["floats"], Declaration())


def test_the_warm_up_requests_of_a_saved_model():
    runtime = SimpleNamespace(signature=SIGNATURES["saved"], warm_up_records=lambda: [b""] * 1001)
    with pytest.raises(Unservable, match="more than 1,000 warm-up"):
        saved_models.warm_up(runtime)


@pytest.mark.parametrize(
    ("limit", "kind", "content", "cause"),
    [
        ("running.MAX_PIECES", "jsonl", "[1,2,3]\n" * 21, "1 to 20 shards"),
        ("jsonl.MAX_LINE_BYTES", "jsonl", f"[1,2,3{' ' * 30}]\n", "a line of more than"),
        ("csv.MAX_RECORD_BYTES", "csv", '1,2,"3\n' + "4,5,6\n" * 9, "not closed within"),
    ],
)
def test_the_shards_and_rows_of_a_job(tmp_path, monkeypatch, limit, kind, content, cause):
    monkeypatch.setattr(f"workers.batch.{limit}", 20)
    monkeypatch.setattr("workers.batch.csv.CHUNK_BYTES", 4)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    (path := tmp_path / "in").write_text(content)
    batch = Batch(kind, "jsonl", Shaping(), SIGNATURES["floats"], None, False, 0)
    with pytest.raises(Unservable, match=cause):
        running.cut(Cut(batch, [(str(path), "in")], 1))


def test_a_shard_is_at_most_128_megabytes_however_few_the_cores(db, tmp_path):
    with (path := tmp_path / "in").open("wb") as sparse:
        for megabytes in range(1, 271):
            sparse.seek((megabytes << 20) - 1)
            sparse.write(b"\n")
    source = {"instancesFormat": "jsonl", "gcsSource": {"uris": [path.as_uri()]}}
    job = Mock(output_directory=(tmp_path / "out").as_uri(), job_id="1")
    job.request = {"inputConfig": source, "outputConfig": {"predictionsFormat": "jsonl"}}
    job.version.signature = to_builtins(SIGNATURES["floats"])
    runner = batches.Runner(job, Mock())
    runner._wait = lambda child, shard, result: eventually(result)
    assert [(piece.stop - piece.start) >> 20 for piece in runner._cut(None)] == [128, 128, 14]


def test_a_jobs_call_that_does_not_end(monkeypatch, toy_folder, tmp_path_factory):
    monkeypatch.setattr(client, "CALL_TIMEOUT_S", 0)  # A replica adds two seconds.
    scratch = tmp_path_factory.mktemp("s")
    order = Serve(
        *(str(toy_folder), survey(toy_folder, Declaration()).source, None),
        *(load(toy_folder).signature, "batch", "1", str(scratch / "a"), 1, str(scratch), None),
    )
    replica = children.Child(order, children.spawn(children.OWN_PYTHON, 1), lambda: None)
    try:
        assert isinstance(eventually(lambda: replica.outcome), Ready)
        body = json.dumps({"instances": [[toys.SLEEP, 60]]}).encode()
        with pytest.raises(ConnectionError, match="replica ended"):
            client.ReplicaClient(order.address).ask(CallHead("predict"), body)
        eventually(lambda: replica.ended)
        assert "timeout" in str(replica.failure())
    finally:
        replica.kill()


@pytest.mark.parametrize(
    ("filler_bytes", "body", "expected"),
    [(59_000, b"abc", (REPLY, 200)), (60_000, b"abc", (ERROR, 502)), (0, b"abcd", (ERROR, 502))],
)
def test_the_reply_of_a_server(monkeypatch, filler_bytes, body, expected):
    monkeypatch.setattr(upstream, "MAX_GATHERED_BYTES", 3)
    monkeypatch.setattr(upstream, "_QUICK_ACK", 0)
    link, connection, written = upstream.OpenLink(), upstream.Connection([]), bytearray()
    link.transport = Transport(link, written.extend)
    link.open[1] = exchange = upstream.Exchange(link, 1, [b"POST"], lambda b: (REPLY, 200, b"", b))
    connection.transport = SimpleNamespace(writelines=len, abort=bool, is_closing=bool)
    connection.begin(exchange)
    head = b"HTTP/1.1 200 \r\nX: %s\r\nContent-Length: %d\r\n\r\n" % (
        b"a" * filler_bytes,
        len(body),
    )
    connection.data_received(head + body)
    assert HEADER.unpack_from(written)[:2] == expected


@pytest.fixture
def launch():
    """Of a program that floods its output, and then neither reports nor ends."""
    code = "import time; print(*range(600), 'x' * 5000, sep='\\n', flush=True); time.sleep(60)"
    started = []

    def start(lifeline, output):
        command = sys.executable, "-S", "-c", code
        started.append(subprocess.Popen(command, stdout=output, pass_fds=[lifeline]))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def test_a_child_keeps_its_newest_lines_cut_short(launch):
    child = children.Child(ReadParquet(""), launch, lambda: None)
    eventually(lambda: child.output and child.output[-1][1].startswith("x"))
    assert [text for _, text in child.output] == [*map(str, range(101, 600)), "x" * 4096]


def test_an_import_that_does_not_end(monkeypatch, launch):
    monkeypatch.setattr(importing, "STEP_TIMEOUT_S", 0.01)
    node = SimpleNamespace(is_wanted=lambda: True)
    with pytest.raises(ApiError, match="did not load in"):
        importing._ask(ReadParquet(""), launch, Ready, node)


def test_a_build_that_does_not_end(monkeypatch, settings, tmp_path):
    settings.ENVIRONMENTS = tmp_path / "environments"
    (slow := tmp_path / "uv").write_text("#!/bin/sh\nexec sleep 60")
    slow.chmod(0o700)
    monkeypatch.setattr(environments, "find_uv_bin", lambda: slow)
    monkeypatch.setattr(environments, "BUILD_TIMEOUT_S", 0.05)
    with pytest.raises(Unservable, match="took more than"):
        environments.choose(["absent==1"], tmp_path)


def test_a_replica_that_does_not_load(monkeypatch):
    monkeypatch.setattr(slots.Slot, "_measure", lambda *_: 0)
    slot = slots.Slot(Mock(state="starting", worker_id=1, pk=1), Mock())
    slot.row.deployed_model.memory_limit_mb = 100
    slot._watch(child := Mock(ended=False, outcome=None, started_at=0), now=600)
    child.kill.assert_not_called()
    slot._watch(child, now=601)
    child.kill.assert_called_once_with("The model did not load in 600 s.")


def test_eight_explanations_take_turns_and_the_rest_wait(monkeypatch):
    begun, ended, widths = set(), set(), []

    def explain(body, method):
        begun.add(body)
        for _ in range(3):
            widths.append(len(begun - ended))
            time.sleep(jobs.LEAST_TURN_S)
            yield
        ended.add(body)
        return body

    async def run():
        reader_for = readers_of(SIGNATURES["floats"], None, Mock(answer=explain))
        runtime = Mock(signature=SIGNATURES["floats"])
        replica = server.Replica(Mock(runtime=runtime, reader_for=reader_for), None, None)
        replica._loop, link = asyncio.get_running_loop(), server.GatewayLink(replica)
        link.transport = Transport(link, len)
        frames = (HEADER.pack(REQUEST, 60, 7, n, 1, 0, 0) + b"explain%c" % n for n in range(12))
        link.data_received(b"".join(frames))
        while replica.busy:
            await asyncio.sleep(0)

    monkeypatch.setattr(server, "SLOW_CALL_S", 60)
    asyncio.run(run())
    assert (max(widths), len(ended)) == (8, 12)


def test_an_encoder_with_too_many_outputs_has_no_plan():
    values = np.arange(4097).astype(str).astype(object)[:, None]
    with pytest.raises(NoPlan, match="more than 4,096 outputs"):
        lookup.tabulate([OneHotEncoder().fit(values)], [Field("a", "string")])


def test_the_baselines_that_are_shown_and_the_examples_that_they_are_from(monkeypatch):
    runtime = load_model(Ridge().fit(*table(width=2)))
    # Of 2,000 examples it takes every other.
    settled = explanations_of(runtime, examples=[[1, 1], [9, 9]] * 1000).settled
    assert settled["baselines"] == [{"x0": 1, "x1": 1}]
    monkeypatch.setattr("workers.explain.setups.MAX_SHOWN_VALUES", 1)
    assert "baselines" not in explanations_of(runtime, examples=[[1, 1]]).settled
