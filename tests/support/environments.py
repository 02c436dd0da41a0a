import subprocess
import sys


def environment_with(folder, *packages):
    """The Python of a new virtual environment."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)
    return folder / "bin/python"
