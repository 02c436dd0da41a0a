import os
import re
import subprocess

from django.urls import Resolver404, resolve

from endpoints.api import openapi
from endpoints.api.urls import urlpatterns
from roost.gateway.targets import parse_target
from tests.support.environments import OUTSIDE, environment_with

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)


def test_every_route_of_control_is_described_and_every_described_route_exists():
    reached, others = set(), []
    for template, methods in openapi.document()["paths"].items():
        path = re.sub(r"{\w+}", "1", template)
        try:
            view = resolve(path).func
        except Resolver404:
            others += [path] * (parse_target(path.encode(), "POST") is None)
        else:
            assert all(hasattr(view.cls, method) for method in methods), template
            reached.add(view)
    assert reached == {pattern.callback for pattern in urlpatterns}
    assert all(path.startswith(("/v2", "/v1/models", "/healthz")) for path in others)


def test_schemathesis_finds_no_reply_that_the_document_does_not_allow(
    own_roost, classifier_file, tmp_path
):
    own_roost.run_json("deploy", classifier_file, "--endpoint", "iris")
    own_roost.call("POST", f"{own_roost.url}/storage/v1/b", {"name": "staging"})
    program = environment_with(tmp_path / "fuzzer", "schemathesis>=4,<5").with_name("schemathesis")
    options = [
        "--checks",
        CHECKS,
        "--phases=fuzzing",
        "--max-examples=15",
        "--seed=1",
        "--mode=all",
    ]
    options += [
        "--header",
        f"Authorization: Bearer {own_roost.token}",
        "--exclude-path=/v1/keys/{key}",
    ]
    hooks = {
        "SCHEMATHESIS_HOOKS": "fuzzing_hooks",
        "PYTHONPATH": str(OUTSIDE),
        "FUZZED_NAME": "iris",
    }
    done = subprocess.run(
        [program, "run", f"{own_roost.url}/openapi.json", *options, "--suppress-health-check=all"],
        env=os.environ | hooks | {"NO_PROXY": "*", "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert "Traceback" not in own_roost.log.read_text()
