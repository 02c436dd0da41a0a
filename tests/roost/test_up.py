"""What survives when each process dies."""

import signal
import socket
import stat
import time

import click
import httpx
import psutil
import pytest

from roost.listeners import refuse_if_public
from tests.support import toys
from tests.support.installation import Installation, is_running
from tests.support.models import dump, save_toy
from tests.support.waiting import eventually
from tests.support.wire import Wire, steady_load

ROW = [1, 2, 3]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_nothing_is_left_and_everything_comes_back(own_roost, classifier, tmp_path, stop_signal):
    roost, file = own_roost, dump(classifier, tmp_path / "model.joblib")
    compiled = roost.serve(roost.upload(file))
    spawned = roost.serve(roost.upload(save_toy(tmp_path / "toy")))
    file.unlink()
    (tmp_path / "toy/model.pkl").write_text("overwritten")
    processes, token = roost.processes(), roost.token
    assert len(processes) == 7

    roost.process.send_signal(stop_signal)
    assert roost.process.wait(30) == (0 if stop_signal == signal.SIGINT else -9)
    eventually(lambda: not any(map(is_running, processes)), 5)

    roost.start()
    assert roost.token == token
    assert roost.predict(compiled, [ROW]) == classifier.predict([ROW]).tolist()
    assert roost.predict(spawned, [[toys.ECHO, 5]]) == [5]


def test_stopping_lets_running_requests_end(own_roost, tmp_path):
    endpoint = own_roost.serve(own_roost.upload(save_toy(tmp_path / "toy")))
    with Wire(own_roost) as quick, Wire(own_roost) as general, Wire(own_roost) as idle:
        quick.send(quick.request(endpoint, [[toys.SLEEP, 1]]))
        general.send(general.request(endpoint, [[toys.SLEEP, 0.5]], chunked=True))
        time.sleep(0.3)
        own_roost.process.terminate()
        assert (quick.predictions(), general.predictions()) == ([1], [0.5])
        assert all(wire.is_closed() for wire in (quick, general, idle))
    assert own_roost.process.wait(30) == 0


def test_a_process_that_dies_is_started_again(own_roost, classifier_file):
    roost = own_roost
    version = roost.upload(classifier_file)
    endpoint = roost.serve(version)

    def kill_and_await(name):
        old = roost.find_process(name)
        old.kill()
        eventually(lambda: not is_running(old) and roost.find_process(name))
        eventually(lambda: httpx.get(f"{roost.url}/readyz", trust_env=False).status_code == 200)

    with steady_load(roost, endpoint, ROW, callers=1) as statuses:
        kill_and_await("control")
        kill_and_await("workers.replica.warm")
    assert set(statuses) == {200}
    replica = psutil.Process(roost.deployed_model(endpoint)["replicas"][0]["pid"])
    for name in ("gateway", "worker"):
        kill_and_await(name)
        assert roost.predict(endpoint, [ROW])
    assert not is_running(replica)
    assert roost.predict(roost.serve(version), [ROW])


def test_a_port_or_a_home_in_use_gets_one_sentence(roost, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = roost.run("up", "--home", tmp_path, "--port", port)
    assert done.stderr == f"Error: Port {port} is in use: choose another with --port.\n"
    done = roost.run("up", "--port=0", "--tls-port=0")
    assert done.stderr == f"Error: Roost is already running from {roost.home}.\n"
    assert roost.run_json("list") is not None


def test_secrets_are_private(roost):
    for path in (roost.home / "token", roost.home / "tls/authority.pem", roost.home):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert all(roost.token.encode() not in db.read_bytes() for db in roost.home.glob("*.sqlite3*"))


@pytest.mark.parametrize("host", ["10.0.0.7", "100.64.0.7", "127.0.0.1", "fd00::7", "fe80::7%eth0"])
def test_a_cluster_is_at_home_on_a_private_address(host):
    assert refuse_if_public(host) is None


@pytest.mark.parametrize("host", ["11.0.0.7", "2a00::7"])
def test_a_public_address_must_be_asked_for(host):
    with pytest.raises(click.ClickException, match="--advertise"):
        refuse_if_public(host)


def open_to_others(folder):
    """The files with any content that another user can reach and read."""
    for path in folder.iterdir():
        found = path.stat()
        if path.is_dir() and found.st_mode & 0o011:
            yield from open_to_others(path)
        elif path.is_file() and found.st_mode & 0o044 and found.st_size:
            yield path


def test_the_demo_in_a_home_that_others_can_enter_with_a_chosen_key_and_a_new_one(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "artifacts").mkdir()  # As an earlier release left it.
    for folder in (home, home / "artifacts"):
        folder.chmod(0o755)
    roost = Installation(home, ROOST_TOKEN="chosen").start("--demo")
    try:
        eventually(lambda: "demo:predict" in roost.log.read_text(), 60)
        assert roost.predict("demo", [[5.1, 3.5, 1.4, 0.2]]) == ["setosa"]
        assert not list(open_to_others(home))
        assert not (roost.home / "token").exists()
        assert roost.run("migrate", "--new-admin-key").returncode == 0
        eventually(lambda: roost.ask("demo", [[1, 1, 1, 1]]).status_code == 401)
        assert roost.run("list", ROOST_TOKEN="").returncode == 0
    finally:
        roost.stop()
