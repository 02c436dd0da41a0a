"""Which environments stay on a worker's disk. A stand-in for uv builds them."""

import os
import time

import pytest
from msgspec import json, to_builtins

from endpoints.models import Artifact, Model, Version
from roost.home import Home
from workers.node import environments
from workers.node.environments import Environment
from workers.node.sweeping import sweep_environments


@pytest.fixture(autouse=True)
def index(db, settings, tmp_path, monkeypatch):
    """The newest release of every package."""
    settings.ENVIRONMENTS, settings.SOCKETS = tmp_path / "environments", tmp_path
    newest = {"release": 1}

    def install(asked, folder, artifact, variables):
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/python").touch()
        pins = (r if "==" in r else f"{r}=={newest['release']}" for r in asked.requirements)
        (folder / "built.json").write_bytes(json.encode(Environment(asked.python, tuple(pins))))

    monkeypatch.setattr(environments, "_install", install)
    return newest


@pytest.fixture
def sweep_after(settings):
    def sweep(days):
        then = time.time() - days * 24 * 3600
        for path in filter(os.path.isfile, settings.ENVIRONMENTS.rglob("*")):
            os.utime(path, (then, then))
        sweep_environments()

    return sweep


def build(package):
    return environments.choose([package], None).environment


def record(environment):
    return Version.objects.create(
        model=Model.objects.create(model_id=environment.folder.name),
        number=1,
        artifact=Artifact.objects.get_or_create(digest="0")[0],
        signature={},
        environment=to_builtins(environment),
    )


def is_there(environment):
    return os.path.lexists(environment.folder)


def test_one_goes_a_week_after_its_last_version_or_use(sweep_after, settings):
    recorded, of_a_job = build("hen"), build("egg")
    version = record(recorded)
    (foreign := settings.ENVIRONMENTS / "notes").mkdir()
    sweep_after(days=6)
    assert is_there(of_a_job)
    sweep_after(days=8)
    assert (is_there(recorded), is_there(of_a_job)) == (True, False)
    version.delete()
    sweep_environments()
    assert is_there(recorded)
    sweep_after(days=8)
    assert [path for path in settings.ENVIRONMENTS.iterdir() if not path.is_file()] == [foreign]
    assert environments.rebuild(recorded, None) == environments.find(recorded)


def test_one_that_is_being_built_stays(sweep_after):
    environment = build("hen")
    with environments.locked(environment.folder.resolve()):
        sweep_after(days=8)
    assert is_there(environment)


def test_another_installations_stay_while_it_is_stopped(sweep_after, settings, tmp_path):
    record(theirs := build("hen"))
    sweep_environments()
    Version.objects.all().delete()
    settings.HOME = Home(tmp_path / "another")
    sweep_after(days=179)
    assert is_there(theirs)
    sweep_after(days=181)
    assert not is_there(theirs)


def test_a_versions_libraries_stay_the_same_when_a_broken_one_is_built_again(index):
    old = build("hen")
    (old.folder / "bin/python").unlink()  # As when the system's Python has been replaced.
    index["release"] = 2
    assert build("hen").requirements == ("hen==2",)
    assert environments.find(old) is None
    environments.rebuild(old, None)
    assert b"hen==1" in (old.folder / "built.json").read_bytes()
