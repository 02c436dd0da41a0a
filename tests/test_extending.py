"""The runtime and the dialect that docs/architecture.md shows, added to a copy of the code."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.installation import Installation
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[1]


@pytest.fixture
def extended(tmp_path):
    shutil.copytree(ROOT / "workers", tmp_path / "code/workers")
    page = (ROOT / "docs/architecture.md").read_text()
    modules = re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL)
    lines = re.findall(r"```python\n# In (\w+), in (\S+)\n(.*)\n```", page)
    assert len(modules) == len(lines) == 2
    for name, text in modules:
        (tmp_path / "code" / name).write_text(text)
    for table, name, line in lines:
        file, opening = tmp_path / "code" / name, f"\n{table} = {{\n"
        file.write_text(file.read_text().replace(opening, f"{opening}{line}\n"))
    with Installation(tmp_path / "home", PYTHONPATH=str(tmp_path / "code")) as roost:
        yield roost


def test_a_runtime_and_a_dialect_each_take_a_module_and_a_line(
    extended, classifier, classifier_file, tmp_path
):
    def ask(endpoint, text, client=extended.http):
        return client.post(f"{extended.url}/v1/lines/{endpoint}", content=text)

    (file := tmp_path / "anything").write_text("# weights\n1 10 100\n")
    new = extended.serve(extended.upload(file))
    extended.update(new, predictRequestResponseLoggingConfig={"enabled": True})
    assert ask(new, "1 2 3\n0 0 1").text == "321.0\n100.0"
    assert ask(new, "1 two 3").json() == {"error": "Each line must be numbers"}
    assert ask(new, "1 2 3", extended.client()).status_code == 401
    logged = eventually(lambda: extended.call("GET", f"endpoints/{new}/requests").get("requests"))
    assert logged[0]["verb"] == "lines.predict"

    assert extended.predict(new, [[1, 2, 3]]) == [321]
    explained = extended.call("POST", f"endpoints/{new}:explain", {"instances": [[1, 2, 3]]})
    (attribution,) = explained["explanations"][0]["attributions"]
    assert attribution["instanceOutputValue"] == 321

    old = extended.serve(extended.upload(classifier_file))
    assert ask(old, "1 2 3").text == classifier.predict([[1, 2, 3]])[0]
