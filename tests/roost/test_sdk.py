"""Google's SDK, the certificate that it trusts, and the translation of its messages."""

import json
import os
import shlex
import shutil
import ssl
from pathlib import Path

import httpx
import pytest
from google.protobuf import json_format, struct_pb2
from hypothesis import given
from hypothesis import strategies as st

from roost import tls
from roost.gateway.grpc import values
from tests.support.environments import run_outside, sdk_environment
from tests.support.installation import Installation

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def sdk_python(tmp_path_factory):
    return sdk_environment(tmp_path_factory.mktemp("sdk"))


@pytest.mark.parametrize("transport", ["rest", "grpc"])
def test_the_sdk_works_after_one_line(
    roost, sdk_python, classifier_file, server_folder, tmp_path, transport
):
    (folder := tmp_path / "model").mkdir()
    shutil.copy(classifier_file, folder / "model.joblib")
    (folder / "predictor.py").write_text(
        "raise SystemExit('the image says which file is the model')"
    )
    variables = {
        "ROOST_HOME": str(roost.home),
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'platform'}",
    }
    run_outside(
        sdk_python,
        "google_sdk.py",
        transport,
        folder,
        server_folder,
        XDG_CACHE_HOME=str(tmp_path),
        **variables,
    )


def test_env_prints_what_another_program_needs(roost, tmp_path):
    lines = roost.run("env", XDG_CACHE_HOME=str(tmp_path)).stdout.splitlines()
    found = dict(shlex.split(line)[1].split("=", 1) for line in lines)
    trusted = ssl.create_default_context(cafile=found["REQUESTS_CA_BUNDLE"])
    assert len(trusted.get_ca_certs()) > 1
    with httpx.Client(verify=trusted, trust_env=False) as client:
        url = f"https://{found['AIPLATFORM_ENDPOINT']}/v1/keys"
        assert (
            client.get(url, headers={"Authorization": f"Bearer {found['ROOST_TOKEN']}"}).status_code
            == 200
        )


def test_a_certificate_of_ones_own(tmp_path):
    tls.issue(tmp_path, "localhost")
    assert (
        "not a usable pair"
        in Installation(tmp_path / "home", ROOST_TLS_CERTIFICATE=str(tmp_path / "ca.pem"))
        .run("migrate")
        .stderr
    )
    with Installation(
        tmp_path / "home", ROOST_TLS_CERTIFICATE=str(tmp_path / "server.pem")
    ) as roost:
        url = f"https://{roost.call('GET', f'{roost.url}/v1/addresses')['https']}"
        assert (
            roost.run("list", ROOST_URL=url, ROOST_CA_FILE=str(tmp_path / "ca.pem")).returncode == 0
        )
        assert "CERTIFICATE_VERIFY_FAILED" in roost.run("list", ROOST_URL=url).stderr


numbers = st.floats(allow_nan=False, allow_infinity=False)
plain = st.none() | st.booleans() | numbers | st.text("ab", max_size=9)
anything = st.recursive(
    plain,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("k"), inner, max_size=2),
)
rows = st.integers(1, 14).flatmap(
    lambda n: st.lists(st.lists(numbers | st.just("seven__"), min_size=n, max_size=n))
)


@given(rows | st.lists(numbers) | st.lists(anything, max_size=4))
def test_values_are_translated_as_protobuf_would(listed):
    messages = [json_format.ParseDict(value, struct_pb2.Value()) for value in listed]
    assert list(map(struct_pb2.Value.FromString, values.from_json(listed))) == messages
    assert json.loads(values.to_json([each.SerializeToString() for each in messages])) == listed


def test_an_infinity_does_not_become_a_missing_value():
    assert values.to_json(values.from_json([[1.0, float("inf")]])) == b"[[1.0, Infinity]]"
