"""Structs that hold arrays, kept as one JSON file and a `.npy` file for each array."""

from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import json

from workers.tensors import Array

T = TypeVar("T")


def save(value: Any, folder: Path) -> None:
    numbers = count()

    def save_array(array: Array) -> str:
        name = f"{next(numbers)}.npy"
        np.save(folder / name, array, allow_pickle=False)
        return name

    folder.mkdir(exist_ok=True)
    (folder / "index.json").write_bytes(json.encode(value, enc_hook=save_array))


def load(kind: type[T], folder: Path) -> T:
    def load_array(_: type, name: str) -> Array:
        # Mapped, so that replicas of one version share their pages.
        return np.asarray(np.load(folder / name, mmap_mode="r"))

    return json.decode((folder / "index.json").read_bytes(), type=kind, dec_hook=load_array)
