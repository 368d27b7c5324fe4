"""Template tags for a form's controls. After a refusal each shows what was sent, and not what is stored."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from django import template
from django.forms.utils import flatatt
from django.http import QueryDict
from django.template.backends.utils import csrf_input
from django.utils.html import format_html, format_html_join

from admin_ui.forms.submissions import SUBMISSION_FIELD
from admin_ui.suggestions import names_like

register = template.Library()


def _refused_form(context: template.Context) -> QueryDict | None:
    request = context["request"]
    return request.POST if request.method == "POST" and context.get("failure") else None


def _text(context: template.Context, name: str, stored: Any) -> str:
    form = _refused_form(context)
    return str((stored or "") if form is None else form.get(name, ""))


def _attributes(attributes: dict[str, Any]) -> str:
    return flatatt({name.replace("_", "-"): value for name, value in attributes.items()})


@register.simple_tag(takes_context=True)
def form_tokens(context: template.Context) -> str:
    """Every form that posts holds these: the CSRF token, and one by which a repeat is known."""
    token = format_html('<input type="hidden" name="{}" value="{}">', SUBMISSION_FIELD, secrets.token_hex(12))
    return format_html("{}{}", csrf_input(context["request"]), token)


@register.simple_tag(takes_context=True)
def text_input(context: template.Context, name: str, label: str, value: Any = "", **attributes: Any) -> str:
    attributes |= {"name": name, "value": _text(context, name, value)}
    return format_html("<label>{} <input{}></label>", label, _attributes(attributes))


@register.simple_tag(takes_context=True)
def text_area(context: template.Context, name: str, label: str, value: Any = "", **attributes: Any) -> str:
    # A browser drops a line break that follows the opening tag, so this one protects the text's own.
    return format_html(
        '<div class="field"><label for="{0}">{1}</label><textarea id="{0}" name="{0}"{2}>\n{3}</textarea></div>',
        name,
        label,
        _attributes(attributes),
        _text(context, name, value),
    )


@register.simple_tag(takes_context=True)
def secret_input(context: template.Context, name: str, label: str, value: Any = "", **attributes: Any) -> str:
    """A secret is never sent back. If one was typed, the form says so, and cannot be sent without it."""
    typed = _text(context, name, value)
    is_lost = typed not in ("", value)
    attributes = {"type": "password"} | attributes | {"name": name, "value": "" if is_lost else typed}
    if not is_lost:
        return format_html("<label>{} <input{}></label>", label, _attributes(attributes))
    attributes |= {"required": True, "aria-describedby": f"{name}-again"}
    return format_html(
        '<div><label>{} <input{}></label><p id="{}-again" class="mistake">Type this again. It is not kept.</p></div>',
        label,
        _attributes(attributes),
        name,
    )


@register.simple_tag(takes_context=True)
def checkbox(context: template.Context, name: str, label: str, stored: Any = False, value: str = "") -> str:
    """With a `value` it is one of a group, and `stored` lists those that are ticked."""
    form = _refused_form(context)
    if value:
        is_ticked = value in ((stored or ()) if form is None else form.getlist(name))
    else:
        is_ticked = bool(stored) if form is None else name in form
    attributes = {"type": "checkbox", "name": name, "value": value or None, "checked": is_ticked}
    return format_html('<label class="check"><input{}> {}</label>', flatatt(attributes), label)


@register.simple_tag(takes_context=True)
def select(
    context: template.Context,
    name: str,
    label: str,
    choices: Mapping[str, str] | Iterable[str],
    value: Any = "",
    prompt: str = "",
) -> str:
    """`choices` are values, or values with their labels. With a `prompt`, the person must choose one."""
    labels = dict(choices) if isinstance(choices, Mapping) else {choice: choice for choice in choices}
    chosen = _text(context, name, value)
    options = format_html_join(
        "",
        "<option{}>{}</option>",
        (
            (flatatt({"value": choice, "selected": choice == chosen}), text)
            for choice, text in ({"": prompt} | labels if prompt else labels).items()
        ),
    )
    attributes = flatatt({"name": name, "required": bool(prompt)})
    return format_html("<label>{} <select{}>{}</select></label>", label, attributes, options)


@register.simple_tag(takes_context=True)
def suggestions(context: template.Context, sources: str, list_id: str = "") -> str:
    """The names for a field with list="SOURCES-names", such as "tool-names". suggestions.js keeps them current."""
    names = names_like(context["request"].actor, sources)
    options = format_html_join("", '<option value="{}"></option>', ((name,) for name in names))
    attributes = flatatt({"id": list_id or f"{sources}-names", "data-sources": sources})
    return format_html("<datalist{}>{}</datalist>", attributes, options)
