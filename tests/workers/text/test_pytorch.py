"""PyTorch's own files. They are tested beside the text models, whose environment saves them."""

import json

import numpy as np
import pytest

from tests.support.explaining import values_of


@pytest.mark.parametrize("file", ["scripted.pt", "free.pt2", "fixed.pt2"])
def test_it_answers_and_has_gradients_as_the_module_does(
    text_roost, built, answers, file, tmp_path
):
    spec = {"parameters": {"integratedGradientsAttribution": {}, "outputIndices": [1]}}
    (spec_file := tmp_path / "spec.json").write_text(json.dumps(spec))
    text_roost.run_json("deploy", built / file, "--endpoint", file, "--explanation-spec", spec_file)
    rows, outputs = answers["torch"]["rows"], answers["torch"]["outputs"]
    reply = text_roost.call("POST", f"endpoints/{file}:explain", {"instances": rows})
    found = [values_of(each["attributions"][0]) for each in reply["explanations"]]
    np.testing.assert_allclose(found, answers["torch"]["integrated"], atol=1e-5)
    for instances in ([{"data": row} for row in rows], rows):
        np.testing.assert_allclose(text_roost.predict(file, instances), outputs, atol=1e-6)
    assert "instances[0]" in text_roost.ask(file, [{"data": [1, 2]}]).json()["error"]
    text_roost.run_json("undeploy", file)


def test_bare_weights_are_refused_with_what_to_do(text_roost, built):
    assert (
        "torch.export.save"
        in text_roost.run("deploy", built / "weights.pt", "--endpoint", "w").stderr
    )


def test_xrai_is_refused_at_the_deploy(text_roost, built, tmp_path):
    (spec := tmp_path / "spec.json").write_text('{"parameters": {"xraiAttribution": {}}}')
    options = "--endpoint", "x", "--explanation-spec", spec
    assert "only a SavedModel" in text_roost.run("deploy", built / "scripted.pt", *options).stderr
