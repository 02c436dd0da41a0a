"""Finds the libraries that saved a model by searching its bytes, since to load it would run it."""

import bz2
import gzip
import lzma
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from workers.formats import COMPRESSORS, opening_of

MAX_SCANNED_BYTES = 8 << 30
_CHUNK_BYTES = 1 << 18
_OVERLAP_BYTES = 512

_MARKS = {
    # Before the value come a memo opcode and a length, in each protocol's way, or skops' JSON.
    "scikit-learn": rb"_sklearn_version(?:\x94\x8c.|[qr].{1,4}X.\0\0\0|\np\d+\nV|"
    rb'".{0,250}?\\")(\d+(?:\.\d+)+(?:(?:rc|\.dev|\.post)\d+)?)',
    "xgboost": rb'version(?:\[#L\0{7}\x03i(.)i(.)i(.)|"\s*:\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\])',
    "lightgbm": rb"tree\r?\nversion=v(\d)",
    "numpy": rb"numpy\.(_?)core\.",
}
"""How each library leaves its version in a file."""

_MODULES = {
    "catboost": rb"catboost\.core",
    "category-encoders": rb"category_encoders\.[a-z]",
    "cloudpickle": rb"cloudpickle\.cloudpickle",
    "feature-engine": rb"feature_engine\.[a-z]",
    "imbalanced-learn": rb"imblearn\.[a-z]",
    "lightgbm": rb"lightgbm\.(?:basic|sklearn)",
    "xgboost": rb"xgboost\.(?:core|sklearn)",
}
"""The only libraries that a pickle can cause to be installed, and what shows that it uses each."""

_IS_WORDY = bytes(bool(re.match(rb'[a-z._\s":\[#L]', bytes([byte]))) for byte in range(256))
_WORD = b"\1" * 10
"""Every mark has ten such bytes in a row. Arrays of numbers, the bulk of a model, seldom do."""


def libraries_of(path: Path, file_format: str | None) -> dict[str, str]:
    """Each library that a file needs, with its version, the start of that, or "" if unknown."""
    match file_format:
        case "pickle" | "skops":
            found = _scan(path, file_format, _MARKS | {f"uses {k}": v for k, v in _MODULES.items()})
            used = {name: "" for name in _MODULES if f"uses {name}" in found}
            used |= {"skops": ""} if file_format == "skops" else {}
            versions = {k: v for k, v in found.items() if k in ("scikit-learn", "numpy", *used)}
            return {"scikit-learn": ""} | used | versions
        case "xgboost" | "lightgbm":
            found = _scan(path, file_format, {file_format: _MARKS[file_format]})
            return {"scikit-learn": "", file_format: found.get(file_format, "")}
        case "xgboost-binary":
            major, minor = struct.unpack_from("<II", opening_of(path).removeprefix(b"binf"), 20)
            return {"scikit-learn": "", "xgboost": f"{major}.{minor}"}
        case "onnx":
            return {"onnxruntime": ""}
    return {}


def _scan(path: Path, file_format: str, marks: dict[str, bytes]) -> dict[str, str]:
    """For each mark that is in the file, the version that it shows."""
    found, window, size = {}, b"", 0
    # A damaged file is left for its library to describe.
    with suppress(EOFError, KeyError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error):
        for chunk in _content(path, file_format):
            # A version that the last window cut short is whole in this one, and replaces it.
            window = window[-_OVERLAP_BYTES:] + chunk
            if _WORD in window.translate(_IS_WORDY):
                for name, mark in marks.items():
                    if match := re.search(mark, window, re.DOTALL):
                        found[name] = _version(name, match)
            if (size := size + len(chunk)) > MAX_SCANNED_BYTES:
                break
    return found


def _version(name: str, match: re.Match[bytes]) -> str:
    if name == "numpy":
        return "2" if match[1] else "1"
    if name == "xgboost" and match[1]:
        return ".".join(str(ord(byte)) for byte in match.groups()[:3])
    return b".".join(filter(None, match.groups())).decode()


def _content(path: Path, file_format: str) -> Iterator[bytes]:
    """Decompressed, a chunk at a time."""
    if file_format == "skops":
        with zipfile.ZipFile(path) as archive, archive.open("schema.json") as schema:
            yield from iter(partial(schema.read, _CHUNK_BYTES), b"")
        return
    opening = opening_of(path)
    compressor = next((name for mark, name in COMPRESSORS.items() if re.match(mark, opening)), "")
    openers: Any = {"gzip": gzip.open, "bz2": bz2.open, "lzma": lzma.open}
    with openers.get(compressor, open)(path, "rb") as file:
        inflater = zlib.decompressobj()
        while chunk := inflater.unconsumed_tail or file.read(_CHUNK_BYTES):
            yield inflater.decompress(chunk, _CHUNK_BYTES) if compressor == "zlib" else chunk
