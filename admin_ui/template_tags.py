"""Template filters and tags."""

import json
import re
from datetime import datetime
from typing import Any

from django import template
from django.templatetags.static import static
from django.utils.html import format_html, format_html_join

from executor.core.errors import printable
from executor.kinds import KINDS
from registry import jsontext

register = template.Library()
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(:?)')
_TONES = {
    "good": ("ok", "published", "approved"),
    "warn": ("draft", "running", "pending", "approval_required"),
    "plain": ("dry_run", "replayed", "superseded", "withdrawn", "used", "expired"),
}


def _json_block(text: str, style: str) -> str:
    """Each string is isolated, so that right-to-left text does not reorder the punctuation around it."""
    parts = _STRING.split(text)
    strings = zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
    marked = format_html_join(
        "",
        '"<bdi class="{}">{}</bdi>"{}{}',
        (("key" if colon else "string", inner, colon, rest) for inner, colon, rest in strings),
    )
    return format_html('<pre class="{}" tabindex="0">{}{}</pre>', style, parts[0], marked)


@register.filter
def json_block(value: Any, style: str = "") -> str:
    """Rendered here rather than in the browser, where a long integer would be rounded."""
    return _json_block(printable(jsontext.pretty(value), 100_000), style)


@register.filter
def exact_json_block(value: Any) -> str:
    """All of it, with characters that would hide or reorder text shown as escapes."""
    text = "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in jsontext.pretty(value))
    return _json_block(text, "whole")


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


@register.filter
def data(value: Any) -> str:
    """For a script to read from an attribute."""
    return json.dumps(value)


@register.filter
def amount(number: int) -> str:
    return f"{number:,}"


@register.filter
def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "—"
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f} s"
    return f"{milliseconds:.{int(milliseconds < 100)}f} ms"


@register.filter
def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else ""


@register.filter
def kind_title(kind: str) -> str:
    """During an upgrade, a newer server may have stored a kind that this one does not know."""
    return KINDS[kind].title if kind in KINDS else kind


@register.filter
def sparkline(counts: list[int]) -> str:
    top = max(counts) or 1
    bars = "".join(f"M{3 * x + 1} 16v-{max(1, 16 * count // top)}" for x, count in enumerate(counts) if count)
    return format_html(
        '<svg class="spark" width="{}" height="16" aria-hidden="true"><path d="{}"/></svg>',
        3 * len(counts),
        bars,
    )


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("admin_ui/icons.svg"), name
    )


@register.simple_tag(takes_context=True)
def current(context: template.Context, pages: str) -> str:
    """Marks a link while one of these pages is shown."""
    here = context["request"].resolver_match
    return format_html('aria-current="{}"', "page") if here and here.url_name in pages.split() else ""
