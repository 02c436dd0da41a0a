"""From what a model was saved with, to what its environment must hold. These are pure."""

import platform
import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

_BESIDE_SCIKIT_LEARN = ("joblib", "numpy", "pandas", "scipy")

# Old releases set no upper bounds on what they import, and break under today's.
_CONTEMPORARIES = [
    ("scikit-learn", "1.4.2", ["numpy<2", "scipy<1.12", "pandas<2.2"]),
    ("scikit-learn", "1.6", ["scipy<1.15"]),
    ("scikit-learn", "1.8", ["pandas<3"]),
    ("xgboost", "2.1", ["numpy<2"]),
    ("xgboost", "2.1.4", ["scikit-learn<1.6", "scipy<1.15"]),
    ("xgboost", "3.1.3", ["scikit-learn<1.8", "pandas<3"]),
    ("lightgbm", "4", ["numpy<2", "scikit-learn<1.6", "pandas<3"]),
]

_OLDEST_XGBOOST = "1.7.6"
"""It reads the files of every release before it, and has wheels for current Pythons."""

# Any release runs older SavedModels. The bound is for a private call, in `runtimes/tensorflow.py`.
_CPU_WHEEL = sys.platform == "linux" and platform.machine() == "x86_64"
TENSORFLOW = f"tensorflow{'-cpu' * _CPU_WHEEL}>=2.16,<2.23"

TORCH = "torch==2.13.*"  # It reads older files. Its tracing exporter is due to go in a later one.
TEXT = (
    *(TORCH, "sentence-transformers>=6.3,<7", "transformers>=5.27,<6"),
    *("onnx", "onnxruntime", "pillow", "sentencepiece"),
)
_BY_FORMAT = {"tensorflow": ("scikit-image", TENSORFLOW), "pytorch": (TORCH,), "huggingface": TEXT}


def parse(line: str) -> Requirement | None:
    """None for an option, a path or a URL, which only an installer can judge."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def name_of(package: Requirement | Distribution) -> str:
    return canonicalize_name(package.name).removesuffix("-cpu")


def is_met(line: str, installed: Mapping[str, str]) -> bool:
    if (requirement := parse(line)) is None or requirement.url or requirement.extras:
        return False
    if requirement.marker and not requirement.marker.evaluate():
        return True
    version = installed.get(name_of(requirement))
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def requirements_for(
    file_format: str, saved_with: Mapping[str, str], listed: Iterable[str], own: Mapping[str, str]
) -> list[str]:
    """The artifact's own list, then what its files show about libraries that it does not pin."""
    lines = [text for line in listed if (text := line.partition(" #")[0].strip("\ufeff \t"))]
    lines = [line for line in lines if not line.startswith("#")]
    requirements = list(filter(None, map(parse, lines)))
    if usual := _BY_FORMAT.get(file_format):
        named = {*map(name_of, requirements)}
        return lines + [need for need in usual if name_of(Requirement(need)) not in named]
    pinned = {
        name_of(r): s.version for r in requirements for s in r.specifier if s.operator == "=="
    }

    versions = {name: _to_load(name, saved, file_format, own) for name, saved in saved_with.items()}
    needs = [f"{name}=={version}" if version else name for name, version in versions.items()]
    versions |= pinned
    if "scikit-learn" in versions:
        needs += _BESIDE_SCIKIT_LEARN
    for name, before, bounds in _CONTEMPORARIES:
        if (version := versions.get(name)) and _release(version) < _release(before):
            needs += [b for b in bounds if not versions.get(name_of(Requirement(b)))]
    if saved_with.get("numpy") and not all(is_met(need, own) for need in needs + lines):
        needs.append("numpy<2" if saved_with["numpy"] == "1" else "numpy>=1.26.1")
    return lines + sorted({need for need in needs if name_of(Requirement(need)) not in pinned})


def _to_load(name: str, saved: str, file_format: str, own: Mapping[str, str]) -> str:
    """The version that loads a file truly, or "" where any current one does."""
    if not saved or name == "numpy":
        return ""
    if name == "lightgbm":  # It marks only its format's version.
        return "3.3.5" if saved < "4" and file_format != "lightgbm" else ""
    if name != "xgboost":
        return saved
    if file_format == "xgboost-binary":
        return _OLDEST_XGBOOST if _release(saved) < (2,) else "3.0.5"
    if file_format == "xgboost" and _release(saved) < (2,):
        return _OLDEST_XGBOOST  # Later ones forget a wrapper's classes and its missing value.
    # Its own format is read by later releases. A pickle is only for the one that made it.
    readable = file_format == "xgboost" and _release(saved) <= _release(own.get(name, "0"))
    return "" if readable else saved


def _release(version: str) -> tuple[int, ...]:
    return Version(version.removesuffix(".*")).release


def for_installer(line: str) -> str:
    """XGBoost's usual Linux wheel brings hundreds of megabytes of GPU code."""
    requirement = parse(line)
    if sys.platform != "linux" or requirement is None or name_of(requirement) != "xgboost":
        return line
    old = any(_release(spec.version) < (2, 1, 1) for spec in requirement.specifier)
    requirement.name = "xgboost" if old else "xgboost-cpu"
    return str(requirement)
