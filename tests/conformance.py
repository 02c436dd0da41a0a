"""`python -m tests.conformance FOLDER`: run a folder of outside checks against a fresh Roost."""

import subprocess
import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from tests.support.environments import sdk_environment
from tests.support.installation import Installation
from tests.support.models import dump


def google_sdk(checks, roost, scratch):
    """The script lets the SDK reach only the addresses that it is given."""
    python = sdk_environment(scratch / "sdk")
    (artifact := scratch / "iris").mkdir()
    dump(
        LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True)), artifact / "model.joblib"
    )
    addresses = roost.call("GET", f"{roost.url}/v1/addresses")
    command = [
        python,
        "-B",
        checks / "vertex-sdk/lifecycle.py",
        addresses["https"],
        "--artifact",
        artifact,
    ]
    command += [
        "--token",
        roost.token,
        "--ca",
        roost.home / "tls/ca.pem",
        "--grpc-address",
        addresses["grpc"],
    ]
    return max(
        subprocess.run([*command, "--transport", transport]).returncode
        for transport in ("rest", "grpc")
    )


def tfserving(checks, scratch):
    check, config = (
        [sys.executable, "-B", checks / "tf-serving/check.py"],
        scratch / "models.config",
    )
    subprocess.run([*check, "--config", config], check=True)
    server = Installation(scratch / "tfserving")
    try:
        server.start_tfserving(f"--model_config_file={config}")
        return subprocess.run([*check, str(server.port)]).returncode
    finally:
        server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        checks, scratch = Path(sys.argv[1]).resolve(), Path(folder)
        with Installation(scratch / "home") as roost:
            failed = google_sdk(checks, roost, scratch)
        sys.exit(tfserving(checks, scratch) or failed)
