"""Works out, by pure functions, what a model's environment must hold."""

import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from workers.formats import FORMATS

_BESIDE_SCIKIT_LEARN = ("joblib", "numpy", "pandas", "scipy")

# Old releases set no upper bounds on what they import, and break under today's. Each row is a
# library, a release, and the bounds that all of its earlier releases need.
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


def parse(line: str) -> Requirement | None:
    """None for an option, a path or a URL, which only an installer can judge."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def name_of(package: Requirement | Distribution) -> str:
    """A `-cpu` build counts as the library itself."""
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
    """The artifact's own list, then what its format and its files add to that.

    `saved_with` has the libraries that the files show, and `own` those that the worker has.
    """
    lines = without_comments(listed)
    requirements = list(filter(None, map(parse, lines)))
    if usual := FORMATS[file_format].needs:
        named = {*map(name_of, requirements)}
        return lines + [need for need in usual if name_of(Requirement(need)) not in named]
    pinned = {
        name_of(r): s.version for r in requirements for s in r.specifier if s.operator == "=="
    }
    versions = {name: _to_load(name, saved, file_format, own) for name, saved in saved_with.items()}
    needs = [f"{name}=={version}" if version else name for name, version in versions.items()]
    needs += _companions(versions | pinned)
    # NumPy's pickles are portable enough that it alone is no reason to build an environment.
    if saved_with.get("numpy") and not all(is_met(need, own) for need in needs + lines):
        needs.append("numpy<2" if saved_with["numpy"] == "1" else "numpy>=1.26.1")
    return lines + sorted({need for need in needs if name_of(Requirement(need)) not in pinned})


def without_comments(listed: Iterable[str]) -> list[str]:
    lines = (line.partition(" #")[0].strip("\ufeff \t") for line in listed)
    return [line for line in lines if line and not line.startswith("#")]


def _companions(versions: Mapping[str, str]) -> list[str]:
    """What these libraries need beside them, of those that have no version yet."""
    needs = list(_BESIDE_SCIKIT_LEARN) if "scikit-learn" in versions else []
    for name, before, bounds in _CONTEMPORARIES:
        if (version := versions.get(name)) and _release(version) < _release(before):
            needs += [bound for bound in bounds if not versions.get(name_of(Requirement(bound)))]
    return needs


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
