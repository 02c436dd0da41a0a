"""TF Serving's configuration files, read with no server."""

import json
import ssl

import pytest
from click import ClickException

from roost import tls
from roost.tfserving import config

CERTIFICATE, KEY = tls.throwaway("Hen")


def ssl_config(tmp_path, **fields):
    fields = {"server_cert": CERTIFICATE, "server_key": KEY, "client_verify": True} | fields
    (path := tmp_path / "ssl.config").write_text(
        "\n".join(f"{name}: {json.dumps(value)}" for name, value in fields.items())
    )
    return str(path)


@pytest.mark.parametrize(("verify", "mode"), [(True, ssl.CERT_REQUIRED), (False, ssl.CERT_NONE)])
def test_clients_are_verified_if_the_file_says_so(tmp_path, verify, mode):
    path = ssl_config(tmp_path, custom_ca=CERTIFICATE, client_verify=verify)
    assert config.read_tls(path).context().verify_mode == mode


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"server_key": tls.throwaway("Fox")[1]}, "not a pair"),
        ({"server_cert": ""}, "not a pair"),
        ({"custom_ca": ""}, "needs a custom_ca"),
        ({"custom_ca": "hen"}, "needs a custom_ca"),
    ],
)
def test_a_file_that_tls_could_not_use_is_refused_at_once(tmp_path, fields, cause):
    with pytest.raises(ClickException, match=cause):
        config.read_tls(ssl_config(tmp_path, **fields))
