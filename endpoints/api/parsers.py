from rest_framework.parsers import JSONParser


class AnyTypeJsonParser(JSONParser):
    """Every body is JSON, whatever its Content-Type: `curl -d` calls it a form."""

    media_type = "*/*"
