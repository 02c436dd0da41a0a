"""uv's cache, with uv itself and a wheel that needs no index."""

import os
import subprocess
import time
import zipfile

import pytest

from workers.node import downloads, environments

WHEEL = {
    "hen.py": "print('cluck')",
    "hen-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: hen\nVersion: 1\n",
    "hen-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "hen-1.dist-info/RECORD": "hen.py,,\n",
}


@pytest.fixture
def build(settings, tmp_path, monkeypatch):
    settings.ENVIRONMENTS, settings.SOCKETS = tmp_path / "environments", tmp_path
    monkeypatch.delenv("UV_CACHE_DIR")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setattr(environments, "_REPLICA_NEEDS", ())
    with zipfile.ZipFile(tmp_path / "hen-1-py3-none-any.whl", "w") as wheel:
        for name, text in WHEEL.items():
            wheel.writestr(name, text)
    return lambda: environments.choose(["./hen-1-py3-none-any.whl"], tmp_path).python.executable


@pytest.fixture
def copies_after(tmp_path, monkeypatch):
    """How many there are of the package, once the cache has been swept some days from now."""

    def count(days):
        then = time.time() + days * 24 * 3600
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: then)
            downloads.sweep()
        return sum("hen.py" in files for _, _, files in os.walk(tmp_path))

    return count


@pytest.mark.parametrize("link_mode", ["hardlink", "symlink"])
def test_downloads_go_after_a_week_but_not_in_a_build(build, copies_after, monkeypatch, link_mode):
    monkeypatch.setenv("UV_LINK_MODE", link_mode)
    assert copies_after(days=8) == 0
    python = build()
    assert copies_after(days=6) == 2
    with downloads.variables():
        assert copies_after(days=8) == 2
    assert copies_after(days=8) == 1
    assert subprocess.check_output([python, "-m", "hen"]) == b"cluck\n"


def test_a_cache_that_the_user_names_is_left_alone(build, copies_after, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "mine"))
    build()
    assert (copies_after(days=8), len(list(tmp_path.glob("mine/**/hen.py"))) > 0) == (2, True)
