"""`roost tfserving`, as its users run it."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.support.environments import run_outside
from tests.support.installation import Installation
from tests.support.waiting import eventually

LOAD_S = 120


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tmp_path_factory.mktemp("base")


def configure(base, **models):
    entries = (f'config {{ name: "{k}" base_path: "{base / k}" {v} }}' for k, v in models.items())
    (base / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")


LABELLED = 'model_version_policy { all {} } version_labels { key: "Stable" value: %d }'
FIRST = {"many": "", "plain": "", "times": LABELLED % 1}


@pytest.fixture(scope="module")
def server(base, saved_models, classifier_file, toy_folder, shared_environments):
    for source, target in [("many", "many/1"), ("times10", "times/0001"), ("times20", "times/2")]:
        shutil.copytree(saved_models / source, base / target)
    (base / "plain/1700000000000").mkdir(parents=True)
    shutil.copy(classifier_file, base / "plain/1700000000000")
    shutil.copytree(toy_folder, base / "toy/1")
    configure(base, **FIRST)
    (base / "monitoring").write_text('prometheus_config { enable: true path: "/mine" }')
    installation = Installation(base / "home", **shared_environments)
    try:
        installation.start_tfserving(
            f"--model_config_file={base / 'models.config'}",
            "--model_config_file_poll_wait_seconds=0.2",
            f"--monitoring_config_file={base / 'monitoring'}",
            "--rest_api_enable_cors_support",
            "--rest_api_timeout_in_ms=1500",
            "--rest_api_num_threads=8",
            "--tensorflow_inter_op_parallelism=-1",
        )
        installation.anyone = httpx.Client(
            base_url=f"{installation.url}/v1/models/", trust_env=False
        )
        yield installation
    finally:
        installation.stop()
    assert [path.name for path in installation.home.iterdir()] == ["lock"]


def times(server, pin=""):
    reply = server.anyone.post(f"./times{pin}:predict", json={"instances": [1]})
    return reply.json()["predictions"][0] if reply.status_code == 200 else reply.text


def states(server, name="times"):
    listed = server.anyone.get(name).json().get("model_version_status", [])
    return {int(each["version"]): (each["state"], each["status"]["error_code"]) for each in listed}


@contextmanager
def under_load(ask):
    """Gives each distinct answer, in the order in which one client first saw it."""
    stop, seen = threading.Event(), []

    def keep_asking():
        while not stop.wait(0.005):
            if [answer := ask()] != seen[-1:]:
                seen.append(answer)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            yield seen
        finally:
            stop.set()
        asking.result()


def test_versions_and_labels_are_served_as_soon_as_the_port_is_open(server):
    assert [times(server, pin) for pin in ("", "/versions/1", "/labels/Stable")] == [20, 10, 10]
    assert list(states(server, "plain")) == [1700000000000]
    assert "Specific(times, 3)" in times(server, "/versions/3")
    assert "Unrecognized servable version label: new" in times(server, "/labels/new")
    assert "--rest_api_num_threads has no meaning" in server.log.read_text()
    assert server.client().get("endpoints").status_code == 401
    unnamed = server.anyone.get(f"{server.url}/v1/models")
    assert (unnamed.status_code, unnamed.json()) == (
        400,
        {"error": "Missing model name in request."},
    )


def test_a_body_may_have_a_hundred_megabytes(server):
    def status(size):
        head = f"Host: roost\r\nExpect: 100-continue\r\nContent-Length: {size}\r\n\r\n"
        with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
            connection.sendall(f"POST /v1/models/plain:predict HTTP/1.1\r\n{head}".encode())
            return connection.recv(100).split()[1]

    assert [status(100 << 20), status((100 << 20) + 1)] == [b"100", b"413"]


def test_classify_and_regress(server):
    def results(verb, **body):
        return server.anyone.post(f"./many:{verb}", json={"signature_name": verb, **body}).json()

    examples = [{"size": 0.1}, {"size": [2.0], "count": True}]
    assert results("regress", examples=examples, context={"count": 3}) == {
        "results": [pytest.approx(0.3), 2]
    }
    assert results("classify", examples=examples[:1]) == {
        "results": [[["less", -0.1], ["more", 0.1]]]
    }
    assert "error" in results("regress", examples=[{"size": 1}])


def test_tf_servings_own_grpc_client(server, tensorflow_python):
    run_outside(tensorflow_python, "tfserving_client.py", server.grpc_port)


def test_cors_and_monitoring(server):
    asked = server.anyone.options("./times:predict", headers={"Origin": "https://example.com"})
    for reply in (asked, server.anyone.post("./times:predict", json={"instances": [1]})):
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "*")
    text = server.anyone.get(f"{server.url}/mine").text
    assert ':tensorflow:serving:request_count{model_name="times",status="OK"}' in text
    assert (
        ':tensorflow:serving:request_latency_count{API="predict",entrypoint="REST",model_name="times"}'
        in text
    )


def test_the_configuration_is_followed_and_a_bad_one_changes_nothing(server, base):
    with under_load(lambda: times(server, "/labels/Stable")) as seen:
        (base / "models.config").write_text("model_config_list { config {")
        eventually(lambda: "The last good configuration stands" in server.log.read_text())
        configure(base, times=LABELLED % 2, toy="")
        eventually(lambda: states(server, "toy") == {1: ("AVAILABLE", "OK")}, LOAD_S)
    assert seen == [10, 20]
    eventually(lambda: states(server, "many") == {1: ("END", "OK")})
    assert server.anyone.post("./many:predict", json={}).status_code == 404
    slow = server.anyone.post("./toy:predict", json={"instances": [[3, 2.5]]})
    assert (slow.status_code, slow.json()) == (504, {"error": "No answer came within 1.5 s."})


def test_a_half_copied_version_displaces_nothing_and_a_swap_fails_no_request(
    server, base, saved_models
):
    configure(base, times="")
    eventually(lambda: states(server)[1] == ("END", "OK"))
    with under_load(lambda: times(server)) as seen:
        (new := base / "times/3").mkdir()
        shutil.copy(saved_models / "times10/saved_model.pb", new)
        eventually(lambda: states(server).get(3) == ("END", "INVALID_ARGUMENT"), LOAD_S)
        assert seen == [20]
        shutil.copytree(saved_models / "times10/variables", new / "variables")
        eventually(lambda: states(server)[2] == ("END", "OK"), LOAD_S)
        shutil.rmtree(new)
        eventually(lambda: states(server)[3] == ("END", "OK"), LOAD_S)
    assert seen == [20, 10, 20]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "Give --model_base_path"),
        (["--model_config_file=/nowhere"], "cannot be read"),
        (["--model_base_path=/m", "--rest_api_port=8500", "--port=8500"], "must differ"),
        (["--model_base_path=/m", "--use_alts_credentials"], "no ALTS"),
        (["--model_base_path=/m", "--port=TAKEN"], "is in use"),
    ],
)
def test_bad_flags_are_refused_before_anything_starts(tmp_path, flags, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [flag.replace("TAKEN", str(taken.getsockname()[1])) for flag in flags]
        done = Installation(tmp_path / "home").run("tfserving", *flags)
    assert done.returncode
    assert cause in done.stderr
