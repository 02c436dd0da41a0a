import json
from typing import Any

from rest_framework.exceptions import ParseError
from rest_framework.parsers import JSONParser


class AnyTypeJsonParser(JSONParser):
    """Every body is JSON, whatever its Content-Type: `curl -d` calls it a form."""

    media_type = "*/*"

    def parse(self, *arguments: Any, **options: Any) -> Any:
        body = super().parse(*arguments, **options)
        try:  # Python reads these two, which no reply and no order to a child can hold.
            json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        except UnicodeEncodeError:
            raise ParseError("The body has half of a surrogate pair, such as \\ud800.") from None
        except ValueError:
            raise ParseError("The body has a number that is too large for a float64.") from None
        return body
