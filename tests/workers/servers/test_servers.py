"""Users' own servers, and invoke, through every process and by both fronts."""

import base64
import json
import shutil
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.installation import unique
from tests.support.waiting import eventually
from workers.errors import Unservable
from workers.node.launching import find_engine
from workers.servers.spec import ContainerSpec, expand, may_invoke

SPEC = {
    "command": ["python", "toy_server.py"],
    "args": ["$(AIP_MODE)", "$$(AIP_MODE)", "$(GREETING)"],
    "env": [{"name": "GREETING", "value": "to $(AIP_ENDPOINT_ID)"}],
    "healthRoute": "/health",
    "invokeRoutePrefix": "/*",
}


@pytest.fixture(scope="module")
def served(roost, server_folder):
    return roost.serve(roost.upload(server_folder, containerSpec=SPEC))


@pytest.fixture(params=["quick", "general"])
def invoke(request, roost, served):
    front = {"Connection": "close"} if request.param == "general" else {}

    def call(path, method="GET", headers=(), **options):
        built = roost.http.build_request(
            method,
            f"endpoints/{served}/invoke/{path}",
            headers=[*front.items(), *headers],
            content=options.pop("content", None),
        )
        return roost.http.send(built, **options)

    return call


@pytest.mark.parametrize(
    ("text", "expected"), [("$(A)-$(B)", "1-$(B)"), ("$$(A)", "$(A)"), ("$A $(", "$A $(")]
)
def test_variables_expand_as_on_vertex(text, expected):
    assert expand(text, {"A": "1"}) == expected


def test_a_command_runs_in_its_folder_with_vertexs_variables_and_no_secrets(roost, served, invoke):
    state = invoke("state").json()
    assert (state["argv"], state["files"]) == (
        ["PREDICTION", "$(AIP_MODE)", f"to {served}"],
        ["toy_server.py"],
    )
    route = f"/v1/endpoints/{served}/deployedModels/{roost.deployed_model(served)['id']}:predict"
    assert state["variables"]["AIP_PREDICT_ROUTE"] == route
    assert not [name for name in state["variables"] if name.startswith("ROOST")]


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE"])
def test_a_call_passes_unchanged_but_for_keys_cookies_and_hops(invoke, method):
    headers = [
        ("X-Twice", "1"),
        ("X-Twice", "2"),
        ("Cookie", "c=1"),
        ("X-Goog-Api-Key", "k"),
        ("Keep-Alive", "1"),
    ]
    body = b"" if method == "GET" else bytes(range(256))
    reply = invoke(
        "a%2Fb/%7e?x=%20&x=2",
        method,
        [*headers, ("Content-Encoding", "odd")][: 5 + (method == "PUT")],
        content=body,
    )
    seen = reply.json()
    assert (seen["method"], seen["path"], seen["body"]) == (
        method,
        "/a%2Fb/%7e?x=%20&x=2",
        body.hex(),
    )
    assert [value for name, value in seen["headers"] if name == "x-twice"] == ["1", "2"]
    assert (
        not {"authorization", "cookie", "x-goog-api-key", "keep-alive"}
        & dict(seen["headers"]).keys()
    )
    assert (reply.status_code, reply.headers["content-type"]) == (418, "application/x-echo")
    assert reply.headers.get_list("x-mine") == ["a", "b"]
    assert "set-cookie" not in reply.headers
    assert reply.headers["x-vertex-ai-model"].startswith("projects/")
    assert reply.headers["content-security-policy"] == "sandbox"


def test_replies_of_every_framing_arrive_whole(invoke):
    assert invoke("unframed").content == b"to the end"
    assert invoke("sized?0").content == b""
    assert len(invoke("sized?5000000").content) == 5_000_000
    assert len(invoke("flood?100").content) == 100 << 16
    head = invoke("sized?7", "HEAD")
    assert (head.headers["content-length"], head.content) == ("7", b"")


def test_a_reply_that_breaks_off_is_not_taken_for_whole_or_tried_again(invoke):
    before = invoke("state").json()["calls"]
    assert invoke("broken").status_code == 502
    with pytest.raises(httpx.RemoteProtocolError):
        invoke("broken?begun")
    assert invoke("state").json()["calls"] == before + 2


def test_chunks_come_as_they_are_sent(invoke):
    reply, text = invoke("words?600", stream=True), b""
    chunks = reply.iter_raw()
    while len(text) < len("안녕 🐦".encode()):
        text += next(chunks)
    reply.close()
    assert (text.decode(), reply.headers["x-accel-buffering"]) == ("안녕 🐦", "no")


def test_a_slow_reader_slows_the_server_and_leaving_stops_it(invoke):
    def settled():
        before = invoke("state").json()["sent"]
        time.sleep(0.2)
        return before if invoke("state").json()["sent"] == before else None

    reply = invoke("flood?1000000", stream=True)
    chunks = reply.iter_raw()
    next(chunks)
    held = eventually(settled)
    assert held < 1000
    while invoke("state").json()["sent"] == held:
        next(chunks)
    reply.close()
    assert eventually(settled) < 2000


def test_vertexs_methods_reach_the_predict_route(roost, served):
    path, body = f"endpoints/{served}", {"instances": [[1, 2], [3, 4]]}
    reply = roost.call("POST", f"{path}:predict", body)
    assert (reply["predictions"], reply["model"][:9]) == ([3, 7], "projects/")
    assert roost.call("POST", f"{path}:rawPredict", body) == {
        "predictions": [3, 7],
        "model": "mine",
    }
    assert roost.call("POST", f"{roost.url}/v1/models/{served}:predict", body)["predictions"] == [
        3,
        7,
    ]
    refused = roost.ask(served, [["a"]])
    assert (refused.status_code, refused.json()) == (422, {"detail": "no sum"})
    (explanation, _) = roost.call("POST", f"{path}:explain", body)["explanations"]
    assert explanation["attributions"][0]["featureAttributions"] == {"instance": [1, 2]}
    assert (
        roost.http.post(f"{path}/chat/completions", json={}).json()["path"]
        == "/v1/chat/completions"
    )

    wrapped = {
        "httpBody": {
            "contentType": "application/json",
            "data": base64.b64encode(json.dumps(body).encode()).decode(),
        }
    }
    whole = roost.call("POST", f"{path}:rawPredict", wrapped, **{"$alt": "json"})
    streamed = roost.call("POST", f"{path}:streamRawPredict", wrapped, **{"$alt": "json"})
    for parts in ([whole], streamed):
        assert json.loads(b"".join(base64.b64decode(each["data"]) for each in parts))[
            "predictions"
        ] == [3, 7]


def test_callers_at_once_each_get_their_own_reply(roost, served):
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda n: roost.predict(served, [[n, 1]]), range(200))) == [
            [n + 1] for n in range(200)
        ]


def test_invoke_needs_a_callers_key_and_may_pin(roost, served, classifier_endpoint):
    pinned = f"endpoints/{served}/deployedModels/{roost.deployed_model(served)['id']}/invoke/health"
    viewer = roost.run_json("keys", "create", unique("k"), "--role", "viewer")["secret"]
    assert [roost.client(key).get(pinned).status_code for key in (roost.token, None, viewer)] == [
        200,
        401,
        403,
    ]
    assert roost.http.get(f"endpoints/{served}/deployedModels/1/invoke/health").status_code == 404
    assert roost.run("invoke", served, "/words?0").stdout == "안녕 🐦"
    built_in = roost.run(
        "invoke", classifier_endpoint, "predict", "--request", '{"instances": [[1, 2, 3]]}'
    )
    assert json.loads(built_in.stdout)["predictions"] == roost.predict(
        classifier_endpoint, [[1, 2, 3]]
    )
    assert "only the routes" in roost.run("invoke", classifier_endpoint, "other").stderr


def test_an_unwell_server_leaves_the_routes_and_a_dead_one_is_restarted(roost, server_folder):
    probe = {"httpGet": {"path": "/health"}, "periodSeconds": 1, "failureThreshold": 1}
    endpoint = roost.serve(roost.upload(server_folder, containerSpec=SPEC | {"healthProbe": probe}))

    def replica():
        return roost.deployed_model(endpoint)["replicas"][0]

    roost.http.get(f"endpoints/{endpoint}/invoke/ail?2.5", headers={"Connection": "close"})
    eventually(lambda: not replica()["ready"])
    eventually(lambda: replica()["ready"])
    assert replica()["restarts"] == 0
    assert roost.http.get(f"endpoints/{endpoint}/invoke/exit").status_code in (502, 503)
    eventually(lambda: replica()["restarts"] and replica()["ready"])
    assert replica()["lastFailure"] == "The server exited with status 3."
    assert roost.predict(endpoint, [[1]]) == [1]


def test_replicas_that_declare_one_port_share_a_worker(roost, server_folder, tmp_path):
    (spec := tmp_path / "spec.json").write_text(
        json.dumps({"ports": [{"containerPort": roost.port}]})
    )
    options = "--command", "python toy_server.py", "--container-spec", spec, "--replicas", 2
    roost.run_json("deploy", server_folder, "--endpoint", name := unique("e"), *options)
    assert roost.predict(name, [[2, 2]]) == [4]


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /p",
        "POST /h",
        "POST /p/",
        "POST /p/../a",
        "POST /p?a",
        "POST /pa",
        "POST /%70",
        "GET /",
    ],
)
def test_only_a_prefix_opens_what_the_spec_does_not_name(request_line):
    assert not may_invoke(ContainerSpec(health_route="/h"), "/p", request_line)
    assert may_invoke(ContainerSpec(invoke_route_prefix="/*"), "/p", request_line)


def test_with_no_prefix_invoke_reaches_only_the_declared_routes(roost, server_folder):
    version = roost.upload(server_folder, containerSpec=SPEC | {"invokeRoutePrefix": ""})
    endpoint = roost.serve(version)
    invoke, deployed = f"endpoints/{endpoint}/invoke", roost.deployed_model(endpoint)["id"]
    for front in ({}, {"Connection": "close"}):
        refused = roost.http.get(f"{invoke}/exit", headers=front)
        assert (refused.status_code, "invokeRoutePrefix" in refused.text) == (404, True)
    assert roost.http.get(f"{invoke}/health").status_code == 200
    route = f"{invoke}/v1/endpoints/{endpoint}/deployedModels/{deployed}:predict"
    assert roost.call("POST", route, {"instances": [[1, 2]]})["predictions"] == [3]
    assert roost.deployed_model(endpoint)["replicas"][0]["restarts"] == 0


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"command": ["no-such-program"]}, "'no-such-program' cannot be run"),
        ({"command": ["python", "-c", "raise SystemExit(4)"]}, "exited with status 4"),
        (
            SPEC
            | {
                "startupProbe": {
                    "exec": {"command": ["false"]},
                    "periodSeconds": 1,
                    "failureThreshold": 1,
                }
            },
            "startup probe",
        ),
    ],
)
def test_a_server_that_does_not_start_fails_the_deploy(roost, server_folder, spec, cause):
    version = roost.upload(server_folder, containerSpec=spec)
    assert (
        cause
        in roost.wait(roost.start_deploy(roost.create_endpoint(), version))["error"]["message"]
    )


def test_an_image_is_refused_where_no_engine_runs(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unservable, match="needs Docker or Podman"):
        find_engine("example")


def podman(*arguments):
    return subprocess.run(["podman", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.skipif(
    not (shutil.which("podman") and shutil.which("busybox")), reason="it needs Podman and BusyBox"
)
def test_an_image_runs_with_its_artifact_and_goes_with_its_replica(roost, tmp_path):
    with tarfile.open(tmp_path / "root.tar", "w") as root:
        root.add(shutil.which("busybox"), "busybox")
    image = f"localhost/{unique('toy')}"
    assert not podman("import", tmp_path / "root.tar", image).returncode
    (artifact := tmp_path / "artifact").mkdir()
    (artifact / "health").write_text("from the artifact")
    spec = {"imageUri": image, "command": ["/busybox", "httpd", "-f"], "healthRoute": "/health"}
    spec |= {
        "args": ["-p", "$(AIP_HTTP_PORT)", "-h", "$(AIP_STORAGE_URI)"],
        "ports": [{"containerPort": 81}],
    }
    try:
        if (tried := podman("run", "--rm", image, "/busybox", "true")).returncode:
            pytest.skip(f"Podman cannot start a container here: {tried.stderr}")
        endpoint = roost.serve(roost.upload(artifact, containerSpec=spec))
        assert roost.http.get(f"endpoints/{endpoint}/invoke/health").text == "from the artifact"
        roost.undeploy(endpoint, roost.deployed_model(endpoint)["id"])
        eventually(lambda: image not in podman("ps", "--all").stdout)
    finally:
        podman("rmi", "--force", image)


def test_what_a_server_writes_stays_with_its_replica(roost, server_folder):
    version = roost.upload(server_folder, containerSpec=SPEC)
    roost.http.get(f"endpoints/{roost.serve(version)}/invoke/scribble?notes").raise_for_status()
    state = roost.http.get(f"endpoints/{roost.serve(version)}/invoke/state").json()
    assert state["files"] == ["toy_server.py"]


NEVER = {"exec": {"command": ["false"]}}
OPENS_LATER = """
import os, socket, time
port = int(os.environ["AIP_HTTP_PORT"])
with socket.create_server(("127.0.0.1", port)):
    time.sleep(1.5)
with socket.create_server(("", port)):
    time.sleep(600)
"""


def test_a_command_that_opens_its_port_later_is_ended(roost, server_folder):
    probe = {"tcpSocket": {}, "periodSeconds": 1}
    spec = {"command": ["python", "-c", OPENS_LATER], "healthProbe": probe}
    endpoint = roost.serve(roost.upload(server_folder, containerSpec=spec))
    eventually(lambda: "listens on 0.0.0.0" in roost.logs(endpoint))
    roost.undeploy(endpoint, roost.deployed_model(endpoint)["id"])


@pytest.mark.parametrize(
    "probes", [{}, {"healthProbe": NEVER}, {"startupProbe": NEVER | {"initialDelaySeconds": 500}}]
)
def test_a_command_may_not_answer_the_network_without_a_key(roost, server_folder, probes):
    spec = {"command": ["python", "toy_server.py"], "env": [{"name": "TOY_HOST", "value": ""}]}
    version = roost.upload(server_folder, containerSpec=spec | probes)
    failed = roost.wait(roost.start_deploy(roost.create_endpoint(), version))
    assert "listens on 0.0.0.0" in failed["error"]["message"]
