"""What templates need beyond Django's own."""

import json
import re
from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

from endpoints import models
from endpoints.names import DEFAULT_LOCATION, DEFAULT_PROJECT

register = template.Library()

_MADE_UP_ID = re.compile(r"\d{18}")
_TONES = {
    "good": "healthy ready succeeded promoted pass compiled done",
    "bad": "down failed silent fail unwell large",
    "warn": "degraded cancelled rolled-back draining stopping waiting-for-room moderate",
    "busy": "running deploying undeploying starting pending wait",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


@register.filter
def url(resource: Any) -> str:
    """A resource's page is at its name."""
    return f"/console/{resource if isinstance(resource, str) else resource.name}"


@register.filter
def short(name: Any) -> str:
    return str(name).rpartition("/")[2]


@register.filter
def label(resource: models.Model | models.Endpoint | models.Version) -> str:
    """What its owner calls it: its id, unless Roost made that up, as it does for Google's SDK."""
    if isinstance(resource, models.Version):
        return f"{label(resource.model)}@{resource.number}"
    own_id = short(resource.name)
    return (_MADE_UP_ID.fullmatch(own_id) and resource.display_name) or own_id


@register.filter
def other_name(resource: models.Model | models.Endpoint) -> str:
    """Whichever of its id and its display name is not its label."""
    names = (short(resource.name), resource.display_name)
    return next((name for name in names if name != label(resource)), "")


@register.filter
def place(resource: Any) -> str:
    """Its project and location, or nothing for the default ones, which most have."""
    is_default = resource.parent == (DEFAULT_PROJECT, DEFAULT_LOCATION)
    return "" if is_default else f"{resource.project} / {resource.location}"


@register.filter
def badge(state: str) -> str:
    words = str(state).lower().replace("_", " ")
    tone = _TONE_OF.get(words.replace(" ", "-"), "")
    return format_html('<span class="badge {}">{}</span>', tone, words)


@register.filter
def ago(moment: datetime) -> str:
    seconds = (timezone.now() - moment).total_seconds()
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    text = next((f"{seconds // n:.0f} {unit} ago" for n, unit in units if seconds >= n), "just now")
    exact = f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, text)


@register.filter
def figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


@register.filter
def percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.1%}".replace(".0%", "%")


@register.filter
def milliseconds(seconds: float | None) -> str:
    return "\N{EN DASH}" if seconds is None else f"{figure(seconds * 1000)} ms"


@register.filter
def words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).capitalize()


@register.filter
def first_line(text: str) -> str:
    return text.partition("\n")[0]


@register.filter
def other_lines(text: str) -> str:
    return text.partition("\n")[2].strip("\n")


@register.filter
def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


@register.filter
def as_text(content: bytes, most: int) -> str:
    text = bytes(content[:most]).decode(errors="replace")
    return f"{text}\N{HORIZONTAL ELLIPSIS}" if len(content) > most else text
