import pytest

from tests.fuzzing import MODULES, target_called
from tests.fuzzing.mutations import seeded_inputs


def check_briefly(name):
    target = target_called(name)
    for data in [*target.seeds, *target.findings, *seeded_inputs(target)]:
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"The input was {data[:2000]!r}")
            raise


@pytest.mark.parametrize("name", [name for name in MODULES if MODULES[name] != "control"])
def test_a_parser(name):
    check_briefly(name)


@pytest.mark.parametrize("name", [name for name in MODULES if MODULES[name] == "control"])
def test_a_parser_of_control(name, db, settings, tmp_path):
    settings.ARTIFACTS = settings.SOCKETS = tmp_path
    check_briefly(name)
