"""The filters and tags that every template can use."""

import json
import re
from datetime import datetime
from typing import Any

from django import template
from django.templatetags.static import static
from django.utils.html import format_html, format_html_join

from admin_ui.attachment_previews import Preview, preview_of
from executor.core.errors import printable
from executor.kinds import KINDS
from registry import jsontext

register = template.Library()
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(:?)')  # A colon follows a string that is a key.
_STATUSES_BY_CLASS = {
    "good": ("ok", "published", "approved"),
    "warn": ("draft", "canary", "running", "pending", "approval_required", "authorization_required"),
    "plain": ("dry_run", "replayed", "superseded", "withdrawn", "used", "expired"),
}
_SPARKLINE_HEIGHT = 16
_SPARKLINE_BAR_SPACING = 3


def _highlight_json(text: str, css_class: str) -> str:
    """Wraps each string in <bdi>, so that right-to-left text does not reorder the punctuation around it."""
    # For each string, split() gives three parts: its content, its colon, and the text up to the next string.
    opening, *parts = _JSON_STRING.split(text)
    strings = zip(parts[0::3], parts[1::3], parts[2::3], strict=True)
    highlighted = format_html_join(
        "",
        '"<bdi class="{}">{}</bdi>"{}{}',
        (("key" if colon else "string", content, colon, rest) for content, colon, rest in strings),
    )
    return format_html('<pre class="{}" tabindex="0">{}{}</pre>', css_class, opening, highlighted)


@register.filter
def json_block(value: Any, css_class: str = "") -> str:
    """Formats a value as JSON. The server does this, because a browser would round a long integer."""
    return _highlight_json(printable(jsontext.pretty(value), 100_000), css_class)


@register.filter
def exact_json_block(value: Any) -> str:
    """Formats a whole value as JSON, with escapes for the characters that would hide or reorder text."""
    return _highlight_json(visible(jsontext.pretty(value)), "whole")


@register.filter
def visible(text: str) -> str:
    return "".join(map(_escape_if_invisible, text))


def _escape_if_invisible(character: str) -> str:
    is_selector = "\U000e0100" <= character <= "\U000e01ef"  # These count as printable, but show nothing.
    if (character.isprintable() and not is_selector) or character in "\n\t":
        return character
    return json.dumps(character).strip('"')


@register.filter
def code_lines(code: Any) -> list[str]:
    """Splits a program as Python numbers its lines, with escapes for the characters that would hide text."""
    return visible(str(code).rstrip().replace("\t", "    ")).split("\n")


@register.filter
def previews(attachments: list[dict[str, Any]]) -> list[Preview]:
    return [preview_of(index, document) for index, document in enumerate(attachments)]


@register.filter
def brief_json(value: Any) -> str:
    return printable(jsontext.dumps(value), 120)


@register.filter
def timestamp(value: datetime | None) -> str:
    """Formats a time in UTC. The page's script then rewrites it in the viewer's time zone."""
    if value is None:
        return "—"
    return format_html('<time datetime="{}">{} UTC</time>', value.isoformat(), f"{value:%Y-%m-%d %H:%M:%S}")


@register.filter
def iso_timestamp(text: str) -> str:
    return timestamp(datetime.fromisoformat(text))


@register.filter
def status_class(status: str) -> str:
    """Returns the CSS class that colours the status of a call, a version or an approval."""
    return next((name for name, statuses in _STATUSES_BY_CLASS.items() if status in statuses), "bad")


@register.filter
def json_attribute(value: Any) -> str:
    """Encodes a value for a data attribute, from which a script reads it."""
    return json.dumps(value)


@register.filter
def with_commas(number: int) -> str:
    return f"{number:,}"


@register.filter
def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "—"
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f} s"
    if milliseconds < 100:
        return f"{milliseconds:.1f} ms"
    return f"{milliseconds:.0f} ms"


@register.filter
def percent_of(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else ""


@register.filter
def kind_title(kind: str) -> str:
    """Returns a kind's title, or its name if a newer server stored a kind that this one does not know."""
    return KINDS[kind].title if kind in KINDS else kind


@register.filter
def sparkline(counts: list[int]) -> str:
    """Draws a small bar chart, in which a count above zero is at least one pixel high."""
    highest = max(counts) or 1
    bars = ""
    for index, count in enumerate(counts):
        if count:
            height = max(1, _SPARKLINE_HEIGHT * count // highest)
            bars += f"M{_SPARKLINE_BAR_SPACING * index + 1} {_SPARKLINE_HEIGHT}v-{height}"
    return format_html(
        '<svg class="spark" width="{}" height="{}" aria-hidden="true"><path d="{}"/></svg>',
        _SPARKLINE_BAR_SPACING * len(counts),
        _SPARKLINE_HEIGHT,
        bars,
    )


@register.simple_tag
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("admin_ui/icons.svg"), name
    )


@register.simple_tag(takes_context=True)
def aria_current(context: template.Context, url_names: str) -> str:
    """Marks a link as current while one of the named pages is shown. Spaces separate the names."""
    match = context["request"].resolver_match
    return format_html('aria-current="{}"', "page") if match and match.url_name in url_names.split() else ""
