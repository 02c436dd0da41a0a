"""Nothing that was acknowledged is lost: backups, upgrades, `kill -9` and a full disk."""

import os
import subprocess
import sys
import tarfile
import time
from contextlib import suppress

import httpx
import pytest

from tests.support import toys
from tests.support.installation import Installation
from tests.support.models import save_toy
from tests.support.waiting import eventually
from tests.support.wire import steady_load

ROW = [1, 2, 3]
BULKY = {"displayName": "bulky", "description": "x" * 10_000}


def stage(roost, name, content):
    url = f"{roost.url}/upload/storage/v1/b/kept/o"
    return roost.http.post(url, params={"uploadType": "media", "name": name}, content=content)


def staged(roost, name):
    return roost.http.get(f"{roost.url}/storage/v1/b/kept/o/{name}", params={"alt": "media"})


def everything(roost):
    endpoints = roost.run_json("list")
    for deployed in (each for endpoint in endpoints for each in endpoint["deployedModels"]):
        del deployed["replicas"], deployed["status"]
    lists = (roost.run_json(kind, "list") for kind in ("models", "keys", "operations"))
    return [{**e, "dedicatedEndpointDns": ""} for e in endpoints], *lists, roost.run_json("audit")


def test_a_backup_of_a_running_installation_restores_whole(
    own_roost, classifier, classifier_file, toy_folder, tmp_path
):
    roost, file = own_roost, tmp_path / "backup.tar"
    compiled, spawned = (roost.serve(roost.upload(path)) for path in (classifier_file, toy_folder))
    roost.run_json("endpoints", "update", compiled, "--log-requests", 1)
    roost.predict(compiled, [ROW])
    log = eventually(lambda: roost.run_json("requests", compiled))
    stage(roost, "a/b", b"\0\1")
    before = everything(roost)
    assert roost.run("backup", file).returncode == 0
    assert file.stat().st_mode & 0o077 == 0
    assert "is in use" in roost.run("restore", file).stderr
    roost.stop()

    restored, cut = Installation(tmp_path / "new"), tmp_path / "cut.tar"
    with tarfile.open(file) as archive:
        cut.write_bytes(file.read_bytes()[: archive.getmembers()[-2].offset])
    assert "Error: " in restored.run("restore", cut).stderr
    done = restored.run("restore", file)
    assert done.returncode == 0, done.stderr
    with restored:
        assert (restored.token, everything(restored)) == (roost.token, before)
        assert restored.run_json("requests", compiled) == log
        assert restored.predict(compiled, [ROW]) == classifier.predict([ROW]).tolist()
        assert restored.predict(spawned, [[toys.ECHO, 2]]) == [2]
        assert staged(restored, "a%2Fb").content == b"\0\1"
        assert restored.predict(restored.serve(restored.upload(classifier_file)), [ROW])
    assert (restored.home / "tls/ca.pem").read_bytes() == (roost.home / "tls/ca.pem").read_bytes()


def test_a_kill_during_an_upload_an_import_or_a_deploy_loses_nothing(own_roost, tmp_path):
    roost, slow = own_roost, save_toy(tmp_path / "toy", load_s=1)

    def kill_everything():
        roost.process.kill()
        roost.process.wait()
        roost.start()

    def halting():
        yield b"x" * (1 << 20)
        roost.find_process("control").kill()
        yield b"x" * (8 << 20)

    assert stage(roost, "whole", b"kept").is_success
    with suppress(httpx.TransportError):
        assert stage(roost, "half", halting()).status_code == 503
    importing = roost.start_upload(slow)
    time.sleep(1)
    kill_everything()
    result, endpoint = roost.finish(importing), roost.create_endpoint()
    deploying = roost.start_deploy(endpoint, result["model"])
    time.sleep(0.5)
    kill_everything()
    roost.finish(deploying)
    assert roost.predict(endpoint, [[toys.ECHO, 3]]) == [3]
    assert (staged(roost, "whole").content, staged(roost, "half").status_code) == (b"kept", 404)
    assert len(roost.run_json("models", "list")) == 1


@pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="it mounts a small disk")
def test_a_full_disk_fails_changes_cleanly_and_predictions_go_on(classifier_file, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    large = save_toy(tmp_path / "large")
    (large / "weights").write_bytes(os.urandom(80 << 20))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "small", disk], check=True)
    roost = Installation(disk / "home", ROOST_ARTIFACTS="", ROOST_DATABASE_URL="")
    roost.log = tmp_path / "log"
    try:
        with roost:
            endpoint = roost.serve(roost.upload(classifier_file))
            with steady_load(roost, endpoint, ROW, callers=1) as statuses:
                assert "No space left" in roost.wait(roost.start_upload(large))["error"]["message"]
                assert "disk is full" in roost.run("deploy", large, "--endpoint", "x").stderr
                subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True)
                kept = []
                while (reply := roost.http.post("endpoints", json=BULKY)).is_success:
                    kept.append(reply.json()["response"]["name"])
                assert reply.status_code == 507
                (disk / "filler").unlink()
                assert roost.predict(roost.serve(roost.upload(classifier_file)), [ROW])
            assert set(statuses) == {200}
            assert len(roost.run_json("list")) == len(kept) + 2
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
