"""A backup that was tampered with is refused before anything is written."""

import gzip
import io
import shutil
import tarfile
from types import SimpleNamespace

import pytest

from endpoints.errors import ApiError
from roost import backups

NO_MIGRATIONS = b'{"migrations": []}'


@pytest.fixture
def refusal(tmp_path, settings):
    """Every name below stays within `tmp_path`, even if it were followed."""
    settings.ARTIFACTS = tmp_path / "a/b/store"

    def restore(*members, manifest=NO_MIGRATIONS, damage=lambda content: content):
        with tarfile.open(file := tmp_path / "backup", "w:gz") as archive:
            for name, content, fields in [("manifest.json", manifest, {}), *members]:
                member = tarfile.TarInfo(name)
                for field, value in ({"size": len(content)} | fields).items():
                    setattr(member, field, value)
                archive.addfile(member, io.BytesIO(content))
        file.write_bytes(damage(file.read_bytes()))
        with pytest.raises(ApiError) as refused:
            backups.restore(file)
        assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [file]
        return refused.value.message

    return restore


@pytest.mark.parametrize(
    "name", ["store/../x", "store/staging/../../x", "store/sha256/../../x", "store/a::file://{}/x"]
)
def test_a_name_that_leads_out(refusal, tmp_path, name):
    assert "not a plain file within it" in refusal((name.format(tmp_path), b"x", {}))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
@pytest.mark.parametrize("name", ["token", "store/staging/b/a"])
def test_a_link_or_a_pipe(refusal, tmp_path, name, kind):
    for target in (str(tmp_path / "x"), name):
        assert "not a plain file" in refusal((name, b"", {"type": kind, "linkname": target}))


def test_a_bomb(refusal, monkeypatch):
    assert "is over 1 MB" in refusal(manifest=NO_MIGRATIONS + b" " * backups.MAX_NOTE_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    halves = [(f"store/staging/b/{name}", bytes(600_000), {}) for name in "ab"]
    assert "more than fits" in refusal(*halves)


@pytest.mark.parametrize("manifest", [b"[]", b'{"migrations": [1]}', b"[" * 100_000])
def test_a_manifest_of_the_wrong_form(refusal, manifest):
    assert "not a whole backup" in refusal(manifest=manifest)


def test_damaged_compression(refusal):
    rows = "tables/a", str(list(range(50_000))).encode(), {}
    for damage in (lambda content: content[:-20_000], lambda c: c[:30_000] + b"\xff" * 50_000):
        assert "not a whole backup" in refusal(rows, damage=damage)


def test_a_cut_between_two_members(refusal):
    def cut(content):
        return gzip.decompress(content)[: 2 * tarfile.BLOCKSIZE]

    assert "ends too soon" in refusal(("store/staging/b/a", b"x", {}), damage=cut)
