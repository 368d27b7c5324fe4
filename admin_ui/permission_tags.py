"""Template tags that depend on what the reader may see, so that no page has a link that they cannot follow."""

from django import template
from django.forms.utils import flatatt
from django.urls import reverse
from django.utils.html import format_html

from admin_ui.suggestions import tools_shown_to
from gateway.agent.connections import usable_models
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Approval, CallRecord, Environment, Role, Toolset

register = template.Library()


@register.filter
def is_audited_by(call: CallRecord, reader: Identity) -> bool:
    return reader.may("read_audit", call.owner_name)


@register.filter
def has_models(reader: Identity) -> bool:
    return usable_models(reader).exists()


@register.filter
def has_environments(reader: Identity) -> bool:
    """An author who cannot create one is shown nothing of them until one exists."""
    if reader.may_somewhere("manage_environments"):
        return True
    return reader.may_somewhere(*TOOL_PERMISSIONS) and Environment.objects.exists()


def _link(may_open: bool, view_name: str, key: str, text: str, new_tab: bool = False) -> str:
    if may_open:
        return format_html(
            "<a{}>{}</a>",
            flatatt({"href": reverse(view_name, args=[key]), "target": "_blank" if new_tab else None}),
            text,
        )
    return format_html('{} <span class="hint">(not open to you)</span>', text)


@register.simple_tag(takes_context=True)
def call_link(context: template.Context, call_id: str, text: str) -> str:
    readable = CallRecord.objects.readable_by(context["request"].actor)
    return _link(readable.filter(id=call_id).exists(), "call", call_id, text)


@register.simple_tag(takes_context=True)
def approval_link(context: template.Context, approval_id: str, text: str, new_tab: bool = False) -> str:
    readable = Approval.objects.readable_by(context["request"].actor)
    return _link(readable.filter(pk=approval_id).exists(), "approval", approval_id, text, new_tab)


@register.simple_tag(takes_context=True)
def openable_tools(context: template.Context, names: list[str]) -> set[str]:
    """Returns those of the names whose pages the reader can open."""
    return set(tools_shown_to(context["request"].actor).filter(name__in=names).values_list("name", flat=True))


@register.simple_tag
def toolset_choices(blank: str = "") -> dict[str, str]:
    """Is empty until a toolset exists, so that no form asks about them before then."""
    names = Toolset.objects.order_by("name").values_list("name", flat=True)
    return {"": blank} | {name: name for name in names} if names else {}


@register.inclusion_tag("parts/empty_roles.html", takes_context=True)
def empty_roles(context: template.Context, *permissions: str) -> dict[str, list[str]]:
    """Says so if one of the reader's roles has a permission over its own tools, and owns none."""
    actor = context["request"].actor
    limited = [
        each
        for each in permissions or (*TOOL_PERMISSIONS, "approve", "read_audit")
        if not actor.may_everywhere(each)
    ]
    roles = Role.objects.filter(name__in=actor.owners(*limited), owned_tools=None).order_by("name")
    return {"roles": list(roles.values_list("name", flat=True))}
