"""`python -m tests.conformance FOLDER`: run a folder of outside checks against a fresh Roost."""

import subprocess
import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from tests.support.environments import environment_with
from tests.support.installation import Installation
from tests.support.models import dump

NOT_YET_SERVED = ["v1beta1", "dedicated", "invoke", "direct", "batch"]


def google_sdk(checks, roost, scratch):
    """The script lets the SDK reach only the address that it is given."""
    python = environment_with(scratch / "sdk", "google-cloud-aiplatform==2.13.0")
    model = LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True))
    roost.http.post(
        f"{roost.url}/upload/storage/v1/b/staging/o",
        params={"uploadType": "media", "name": "iris/model.joblib"},
        content=dump(model, scratch / "model.joblib").read_bytes(),
    ).raise_for_status()
    address = roost.call("GET", f"endpoints/{roost.create_endpoint()}")["dedicatedEndpointDns"]
    options = ["--token", roost.token, "--ca", roost.home / "tls/ca.pem"]
    options += ["--artifact", "gs://staging/iris", "--skip", *NOT_YET_SERVED]
    script = checks / "vertex-sdk/lifecycle.py"
    return subprocess.run([python, "-B", script, address, *options]).returncode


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
