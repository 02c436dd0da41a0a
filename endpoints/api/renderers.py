from typing import Any

import msgspec
from rest_framework.renderers import JSONRenderer


class QuickJsonRenderer(JSONRenderer):
    """Python's own encoder takes ten times as long over a page of a list."""

    def render(self, data: Any, *_: Any, **__: Any) -> bytes:
        # Only subclasses of str, such as the framework's messages, come to the hook.
        return b"" if data is None else msgspec.json.encode(data, enc_hook=str.__str__)
