"""Template filters and tags."""

import json
from datetime import datetime
from typing import Any

from django import template
from django.utils.html import format_html

from executor.errors import printable
from registry import jsontext

register = template.Library()
_TONES = {
    "good": ("ok", "published", "approved"),
    "warn": ("draft", "running", "pending", "approval_required"),
    "plain": ("dry_run", "replayed", "superseded", "withdrawn", "used", "expired"),
}


@register.filter
def pretty_json(value: Any) -> str:
    """Rendered here rather than in the browser, where a long integer would be rounded."""
    return printable(jsontext.pretty(value), 200_000)


@register.filter
def exact_json(value: Any) -> str:
    """All of it, with characters that would hide or reorder text shown as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in jsontext.pretty(value))


@register.filter
def brief_json(value: Any) -> str:
    return printable(jsontext.dumps(value), 120)


@register.filter
def moment(value: datetime | None) -> str:
    """In UTC; the page's script rewrites it in the viewer's zone."""
    if value is None:
        return "—"
    return format_html('<time datetime="{}">{} UTC</time>', value.isoformat(), f"{value:%Y-%m-%d %H:%M:%S}")


@register.filter
def tone(outcome: str) -> str:
    return next((name for name, outcomes in _TONES.items() if outcome in outcomes), "bad")
