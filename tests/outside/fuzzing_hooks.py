"""Keeps schemathesis to the test's own installation, and aims some calls at what exists there."""

import os

import schemathesis

_EXISTING = {"project": "default", "location": "us-central1", "bucket": "staging"}
_EXISTING |= {"endpoint": os.environ["FUZZED_NAME"], "model": os.environ["FUZZED_NAME"]}


def _harmless(value, key=""):
    """No made-up URI is fetched, and no made-up command or image is run."""
    if isinstance(value, dict):
        return {k: _harmless(v, k) for k, v in value.items() if k not in ("command", "imageUri")}
    if isinstance(value, list):
        return [_harmless(item, key) for item in value]
    return (
        "gs://staging/absent"
        if key.lower().endswith(("uri", "uris", "prefix", "path")) and isinstance(value, str)
        else value
    )


@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict):
        case.body = _harmless(case.body)
    if case.method.upper() != "DELETE" and len(str(case.path_parameters)) % 4:
        given = case.path_parameters or {}
        case.path_parameters = {name: _EXISTING.get(name, value) for name, value in given.items()}
