"""Template filters and tags."""

from datetime import datetime
from typing import Any

from django import template
from django.utils.html import format_html

from executor.errors import printable
from registry import jsontext

register = template.Library()


@register.filter
def pretty_json(value: Any) -> str:
    """Rendered here rather than in the browser, where a long integer would be rounded."""
    return printable(jsontext.pretty(value), 200_000)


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
    return {"ok": "good", "published": "good", "draft": "warn", "running": "warn"}.get(
        outcome, "plain" if outcome in ("dry_run", "superseded", "withdrawn") else "bad"
    )
