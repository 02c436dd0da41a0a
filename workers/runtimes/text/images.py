"""An image, from Base64 or from under a prefix that an admin allowed."""

import base64
import binascii
import io
import re
import time
import urllib.request
from contextlib import closing
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote

from PIL import Image, ImageOps

from workers.errors import BadRequest
from workers.texts import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

FETCH_TIMEOUT_S = 10
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "WEBP")


def open_image(given: str, prefixes: dict[str, str]) -> Any:
    content = _fetch(given, prefixes) if "://" in given[:20] else _decode(given)
    if len(content) > MAX_IMAGE_BYTES:
        raise BadRequest(f"An image has at most {MAX_IMAGE_BYTES >> 20} MB")
    too_many = BadRequest(f"An image has at most {MAX_IMAGE_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)  # It reads only the header.
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise too_many
        if max(image.size) > 200 * min(image.size):  # Resizing by its short side would be huge.
            raise BadRequest("An image is at most 200 times as long as it is wide")
        return ImageOps.exif_transpose(image).convert("RGB")
    except Image.DecompressionBombError:
        raise too_many from None
    except (OSError, SyntaxError, ValueError):
        raise BadRequest(f"An image must be one of {', '.join(FORMATS)}, and whole") from None


def _decode(given: str) -> bytes:
    try:
        return base64.b64decode(re.sub(r"^data:[^,]*,", "", given))
    except (binascii.Error, ValueError):
        raise BadRequest("An image must be Base64, or a URI") from None


def _fetch(uri: str, prefixes: dict[str, str]) -> bytes:
    folders = {prefix.rstrip("/") + "/": place.rstrip("/") for prefix, place in prefixes.items()}
    prefix = max(filter(uri.startswith, folders), key=len, default="")
    name = unquote(uri.removeprefix(prefix))
    if not prefix or "\\" in name or {"", ".", ".."} & set(name.split("/")):
        raise BadRequest(f"{uri[:200]!r} is not under a prefix that this model may read")
    # It has no handler for redirects, which could lead anywhere.
    opener = urllib.request.OpenerDirector()
    for handler in ("File", "HTTP", "HTTPS"):
        opener.add_handler(getattr(urllib.request, f"{handler}Handler")())
    deadline = time.monotonic() + FETCH_TIMEOUT_S
    try:
        with closing(
            opener.open(f"{folders[prefix]}/{quote(name)}", timeout=FETCH_TIMEOUT_S)
        ) as reply:
            if reply.status in (None, 200):
                return _read(reply, deadline)
    except (HTTPException, OSError, ValueError):
        pass
    raise BadRequest(f"{uri[:200]!r} cannot be read")


def _read(reply: Any, deadline: float) -> bytes:
    """A socket's timeout is for one silence, and would let a trickle go on for ever."""
    content = io.BytesIO()
    while content.tell() <= MAX_IMAGE_BYTES and content.write(reply.read1(1 << 20)):
        if time.monotonic() > deadline:
            raise TimeoutError
    return content.getvalue()
