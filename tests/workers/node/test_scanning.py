import random
import zlib

import pytest

from workers.node import scanning

MARKS = [
    (b"_sklearn_version\x94\x8c\x061.10.0", "scikit-learn", "1.10.0"),
    (b"numpy.core.", "numpy", "1"),
    (b"numpy._core.", "numpy", "2"),
    (b"xgboost.core", "xgboost", ""),
    (b"version[#L\0\0\0\0\0\0\0\x03i\x03i\x02i\x01", "xgboost", "3.2.1"),
    (b'version":[2,0,3]', "xgboost", "2.0.3"),
    (b'version" :\n[ 2, 0, 3 ]', "xgboost", "2.0.3"),
    (b"tree\r\nversion=v4", "lightgbm", "4"),
    (b"lightgbm.basic", "lightgbm", ""),
    (b"catboost.core", "catboost", ""),
    (b"category_encoders.o", "category-encoders", ""),
    (b"cloudpickle.cloudpickle", "cloudpickle", ""),
    (b"feature_engine.e", "feature-engine", ""),
    (b"imblearn.p", "imbalanced-learn", ""),
]


@pytest.mark.parametrize("pack", [bytes, zlib.compress])
@pytest.mark.parametrize(("mark", "library", "version"), MARKS)
def test_a_mark_is_found_among_numbers_wherever_a_chunk_ends(
    tmp_path, monkeypatch, pack, mark, library, version
):
    monkeypatch.setattr(scanning, "_CHUNK_BYTES", 1024)
    numbers = bytes(random.Random(0).choices(range(128, 256), k=4096))
    file_format = library if version and library in ("xgboost", "lightgbm") else "pickle"
    for at in range(2048 - len(mark) - 1, 2050):
        (tmp_path / "m").write_bytes(pack(numbers[:at] + mark + numbers[at:]))
        assert scanning.libraries_of(tmp_path / "m", file_format)[library] == version


def test_every_library_has_a_case_above():
    assert {library for _, library, _ in MARKS} == {*scanning._MARKS, *scanning._MODULES}
