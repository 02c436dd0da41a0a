"""What a `containerSpec` asks for: a built-in runtime, a command, or an image."""

import re
from collections.abc import Mapping
from typing import Any

NO_IMAGE = "local"
"""For Google's SDK, which insists on an image's name."""

_PREBUILT = re.compile(
    r"(?:[a-z]+-docker\.pkg\.dev/vertex-ai|gcr\.io/cloud-aiplatform)/prediction/([a-z]+)2?-.+"
)


def framework(spec: Mapping[str, Any]) -> str:
    """Such as "sklearn", if the spec names one of Google's prebuilt images. None is ever pulled."""
    return found[1] if (found := _PREBUILT.fullmatch(spec.get("imageUri", ""))) else ""


def own_image(spec: Mapping[str, Any]) -> str:
    image: str = spec.get("imageUri", "")
    return "" if image == NO_IMAGE or framework(spec) else image


def has_server(spec: Mapping[str, Any]) -> bool:
    return bool(spec.get("command") or own_image(spec))
