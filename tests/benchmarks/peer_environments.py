"""Where the peers of explanations and batch jobs run: with the benchmark's own versions."""

from functools import cache
from importlib.metadata import version

from tests.support.environments import environment_with
from workers.formats import TENSORFLOW, TORCH

_SAME = ("numpy", "onnxruntime", "pandas", "scikit-learn", "shap", "xgboost-cpu")
_FRAMEWORKS = {"dense": (TENSORFLOW,), "torch": (TORCH, "captum")}


def python_for(name, folder):
    """By a workload's name."""
    return _python(folder, name if name in _FRAMEWORKS else "others")


@cache
def _python(folder, name):
    same = (f"{each}=={version(each)}" for each in _SAME)
    return environment_with(folder / f"peer-{name}", "pyarrow", *same, *_FRAMEWORKS.get(name, ()))
