"""PyTorch's own files. They are tested beside the text models, whose environment saves them."""

import numpy as np
import pytest


@pytest.mark.parametrize("file", ["scripted.pt", "free.pt2", "fixed.pt2"])
def test_it_answers_as_the_module_does(text_roost, built, answers, file):
    text_roost.run_json("deploy", built / file, "--endpoint", file)
    rows, outputs = answers["torch"]["rows"], answers["torch"]["outputs"]
    for instances in ([{"data": row} for row in rows], rows):
        np.testing.assert_allclose(text_roost.predict(file, instances), outputs, atol=1e-6)
    assert "instances[0]" in text_roost.ask(file, [{"data": [1, 2]}]).json()["error"]
    text_roost.run_json("undeploy", file)


def test_bare_weights_are_refused_with_what_to_do(text_roost, built):
    assert (
        "torch.export.save"
        in text_roost.run("deploy", built / "weights.pt", "--endpoint", "w").stderr
    )
