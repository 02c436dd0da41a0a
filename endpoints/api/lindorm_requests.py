"""The bodies of Lindorm's calls that manage models."""

from contextlib import suppress
from typing import Any

import msgspec
from rest_framework import serializers

from endpoints.api.messages import Message, pattern
from endpoints.api.requests import uri
from endpoints.names import ID
from endpoints.policies.placement import MAX_REPLICAS
from endpoints.services.lindorm import TASKS


class Config(Message):
    instance_count = serializers.IntegerField(min_value=1, max_value=MAX_REPLICAS, required=False)
    max_batch_size = serializers.IntegerField(min_value=1, max_value=1024, required=False)
    stream_mode = serializers.ChoiceField(["on", "off"], required=False)


class Settings(Config):
    ignored = "quantization"
    trust_remote_code = serializers.BooleanField(required=False)
    image_prefixes = serializers.DictField(child=serializers.CharField(), required=False)

    def to_internal_value(self, data: Any) -> Any:
        with suppress(TypeError, ValueError):
            data = msgspec.json.decode(data or "{}")  # Its own documents have it as a text.
        return super().to_internal_value(data)


class Create(Message):
    model_name = pattern(ID, "A name is up to 63 letters, digits, '_', '.' or '-'.")
    task = serializers.ChoiceField(list(TASKS))
    model_path = serializers.CharField(max_length=2000)
    algorithm = serializers.CharField(max_length=100, default="", allow_blank=True)
    settings = Settings(default=dict)

    def validate_model_path(self, path: str) -> str:
        scheme, _, rest = path.partition("://")
        return str(uri().run_validation(f"hf://{rest}" if scheme == "huggingface" else path))
