import pytest
from click import ClickException
from hypothesis import given
from hypothesis import strategies as st

from roost.tfserving.config import ModelConfig, Policy, read_max_batch_size, read_models
from roost.tfserving.folders import list_folders
from roost.tfserving.versions import place_labels, plan

ALL, ONLY_2 = Policy(None), Policy(None, frozenset({2}))


@pytest.mark.parametrize(
    ("policy", "folders", "broken", "serving", "load", "unload"),
    [
        (Policy(), {1, 2}, set(), set(), [2], set()),
        (Policy(), {1, 2}, set(), {1}, [2], set()),
        (Policy(), {1, 2}, set(), {1, 2}, [], {1}),
        (Policy(), {1, 2}, {2}, {1}, [], set()),
        (Policy(), {1, 2}, {2}, set(), [1], set()),
        (Policy(), {2}, {2}, {1}, [], set()),
        (Policy(), {1}, set(), {2}, [1], set()),
        (Policy(), set(), set(), {1}, [], {1}),
        (Policy(2), {1, 2, 3}, set(), {1}, [3, 2], set()),
        (ALL, {1, 3}, set(), {1, 2, 3}, [], {2}),
        (ONLY_2, {1, 2}, {2}, {1}, [], set()),
        (ONLY_2, {1, 2, 3}, set(), {1, 2}, [], {1}),
    ],
)
def test_plans(policy, folders, broken, serving, load, unload):
    assert plan(policy, folders, broken, serving) == (load, unload)


numbers = st.sets(st.integers(0, 5))


@given(st.sampled_from([Policy(), Policy(2), ALL]), numbers, numbers, numbers)
def test_a_model_with_any_folder_never_loses_its_last_version(policy, folders, broken, serving):
    changes = plan(policy, folders, broken, serving)
    assert not (folders and serving) or serving - changes.unload
    after = plan(policy, folders, broken, serving | set(changes.load))
    assert not after.load


def test_a_label_waits_for_its_version():
    assert place_labels({"a": 2, "b": 2, "c": 1}, {"a": 1, "gone": 1}, {1}) == {"a": 1, "c": 1}


def test_only_numbered_folders_are_versions(tmp_path):
    for name in ("00000123", "7", "tmp-8", "-1"):
        (tmp_path / "a b" / name).mkdir(parents=True)
    (tmp_path / "a b/9").touch()
    found = list_folders(str(tmp_path / "a b"))
    assert sorted(found) == [7, 123]
    before = found[7].fingerprint()
    (tmp_path / "a b/7/file").touch()
    assert found[7].fingerprint() != before


def write(tmp_path, text):
    (file := tmp_path / "config").write_bytes(text.encode())
    return str(file)


def test_a_configuration_is_read_as_people_write_it(tmp_path):
    text = """\ufeff# Ours.\r
    model_config_list: { config: { name: 'a', base_path: "/a" model_platform: "tensorflow" },\r
      config { name: "b" base_path: "s3://b/c" model_version_policy { specific { versions: [2] } }
               version_labels { key: 'stable' value: 2 } } }"""
    assert read_models(write(tmp_path, text)) == {
        "a": ModelConfig("/a"),
        "b": ModelConfig("s3://b/c", ONLY_2, {"stable": 2}),
    }
    batching = (
        "max_batch_size { value: 8 } batch_timeout_micros { value: 0 } allowed_batch_sizes: 8"
    )
    assert read_max_batch_size(write(tmp_path, batching)) == 8


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        (None, "has no model_config_list"),
        ('config { name: "a" base_path: "a" }', "absolute"),
        ('config { name: "a b" base_path: "/a" }', "model name"),
        ('config { name: "a" base_path: "/a" } ' * 2, "twice"),
        ('config { name: "a" base_paht: "/a" }', "base_paht"),
        ('config { name: "a" base_path: "/a" version_labels { key: "1" } }', "label"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_cause(tmp_path, models, cause):
    with pytest.raises(ClickException, match=cause):
        read_models(write(tmp_path, f"model_config_list {{ {models} }}" if models else ""))
