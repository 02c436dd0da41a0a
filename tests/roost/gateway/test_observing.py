"""Request ids, Server-Timing, logs, traces, and the history behind the charts."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import toys
from tests.support.installation import PARENT, Installation
from tests.support.waiting import eventually
from tests.support.wire import Wire

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize("chunked", [False, True], ids=["quick", "general"])
def test_a_reply_has_its_id_and_says_where_its_time_went(roost, toy_endpoint, chunked):
    def ask(*headers, row=(toys.SLEEP, 0.05)):
        wire.send(wire.request(toy_endpoint, [row], *headers, chunked=chunked))
        return wire.reply()[1]

    with Wire(roost) as wire:
        first, second, own, odd = (
            ask(),
            ask(),
            ask("X-Request-Id: mine-1"),
            ask("X-Request-Id: a b"),
        )
        refused = ask(row=["text"])
    ids = [reply.get_all("x-request-id") for reply in (first, second, odd, refused)]
    assert len({each for (each,) in ids} - {"a b"}) == 4
    assert own.get_all("x-request-id") == ["mine-1"]
    stages = {
        name: float(ms) for name, ms in re.findall(r"(\w+);dur=([-\d.]+)", own["server-timing"])
    }
    assert list(stages) == ["queue", "decode", "model"]
    assert min(stages.values()) > 0
    assert stages["model"] >= 50


def test_json_logs_and_traces_carry_the_request_id(tmp_path, toy_folder):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            spans.extend(sent.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        settings = {"ROOST_TRACES": "1", "ROOST_LOG_FORMAT": "json", "ROOST_ACCESS_LOG": "1"}
        settings["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
        with Installation(tmp_path / "home", **settings) as roost:
            endpoint = roost.serve(roost.upload(toy_folder))
            parent = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
            good, bad = (
                roost.ask(endpoint, [[command, 1]], headers=headers).headers["x-request-id"]
                for command, headers in [(toys.ECHO, parent), (toys.EXIT, None)]
            )
        collector.shutdown()
    lines = [
        json.loads(line) for line in roost.log.read_text().splitlines() if line.startswith("{")
    ]
    assert [(line["request_id"], line["level"], line["status"]) for line in lines] == [
        (good, "INFO", 200),
        (bad, "INFO", 503),
        (bad, "WARNING", 503),
    ]
    own = [span for span in spans if span.trace_id.hex() == TRACE]
    assert [span.name for span in own] == ["queue", "decode", "model", f"predict {endpoint}"]
    assert good in str(own[-1].attributes)
    assert all(span.parent_span_id == own[-1].span_id for span in own[:-1])


def test_the_counts_agree_in_the_metrics_and_the_charts(roost, classifier_version):
    endpoint, browser = roost.serve(classifier_version), roost.client()
    browser.get(roost.run("console", "--no-browser").stdout.strip())
    for row in [[1, 2, 3]] * 17 + [["bad"]] * 3:
        roost.ask(endpoint, [row])

    def drawn():
        (model,) = browser.get(f"{roost.url}/console/{PARENT}/endpoints/{endpoint}/series").json()[
            "models"
        ]
        return [round(sum(model[measure][:-1]) * 10) for measure in ("requests", "errors")]

    eventually(lambda: drawn() == [20, 3], period_s=0.5)
    metrics = roost.http.get(f"{roost.url}/metrics").text
    assert re.findall(rf'roost_requests_total.*{endpoint}"}} (\d+)', metrics) == ["17", "3"]
    dashboard = (Path(__file__).parents[3] / "docs/grafana.json").read_text()
    for name in set(re.findall(r"roost_\w+", dashboard)):
        assert re.search(rf"^(# TYPE )?{name}\b", metrics, re.MULTILINE), name
