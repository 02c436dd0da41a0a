import stat

from endpoints import store


def test_a_local_store_is_made_for_its_owner_alone(settings, tmp_path):
    settings.ARTIFACTS = str(folder := tmp_path / "shared/store")
    store.prepare()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
