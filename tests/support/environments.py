"""Environments for libraries that the project's own must not hold, and scripts that run there."""

import os
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from workers.formats import TENSORFLOW

OUTSIDE = Path(__file__).parents[1] / "outside"
# uv does not read pip's variable, by which a machine may offer PyTorch's small build.
if "PIP_FIND_LINKS" in os.environ:
    os.environ.setdefault("UV_FIND_LINKS", os.environ["PIP_FIND_LINKS"])
# Else each installation would download TensorFlow and PyTorch into a cache of its own.
os.environ.setdefault("UV_CACHE_DIR", str(user_cache_path("uv")))
_UV = [sys.executable, "-m", "uv", "--quiet"]


def environment_with(folder, *packages):
    """The Python of a new virtual environment."""
    subprocess.run([*_UV, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*_UV, "pip", "install", "--python", folder, *packages], check=True)
    return folder / "bin/python"


def tensorflow_environment(folder, *packages):
    python = environment_with(folder, TENSORFLOW, *packages)
    # Its own requirements would bring a second TensorFlow.
    client = ["--no-deps", "tensorflow-serving-api"]
    subprocess.run([*_UV, "pip", "install", "--python", folder, *client], check=True)
    return python


def sdk_environment(folder):
    """With what `roost.connect` needs too, whose code `run_outside` puts on the path."""
    packages = "google-cloud-aiplatform==2.13.0 aiohttp requests-toolbelt click platformdirs pytest"
    return environment_with(folder, *packages.split())


def run_outside(python, script, *arguments, **variables):
    """Run one of `tests/outside`, which fails by an assertion of its own."""
    inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    done = subprocess.run(
        [python, "-P", OUTSIDE / script, *map(str, arguments)],
        env=inherited | {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_HOME": str(python.parent)} | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-4000:]
