import subprocess
import sys
import zipfile
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_packages_and_the_command(tmp_path):
    """Built by way of the source archive, so that must hold them too."""
    build = [sys.executable, "-m", "uv", "build", "--quiet", "--python", sys.executable]
    subprocess.run([*build, "--out-dir", tmp_path, PROJECT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
        (entry_points,) = (name for name in wheel.namelist() if name.endswith("entry_points.txt"))
        assert b"roost = roost.cli:main" in wheel.read(entry_points)
    assert shipped == {
        str(path.relative_to(package.parent))
        for package in (PROJECT / "platform/roost", PROJECT / "endpoints", PROJECT / "workers")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {
        "endpoints/console/static/vendor/htmx.min.js",
        "endpoints/console/templates/console/base.html",
        "endpoints/migrations/0001_initial.py",
        "roost/gateway/grpc/vertex.binpb",
        "workers/dialects/tfserving/serving.binpb",
    } <= shipped
