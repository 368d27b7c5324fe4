"""The names that a field suggests. A person is offered only those that they may see elsewhere."""

from collections.abc import Callable
from typing import Any

from django.db.models import Q, QuerySet

from administration.monitoring import traffic
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Caller, Connection, Role, Tool

MAX_SUGGESTIONS = 100


def tools_shown_to(reader: Identity) -> QuerySet[Tool]:
    """Returns the tools that a person may call, and those whose traffic they may see."""
    monitored = traffic.monitored_tools(reader)
    return Tool.objects.all() if monitored is None else monitored | Tool.objects.callable_by(reader)


def _tools(reader: Identity) -> QuerySet[Tool]:
    return Tool.objects.all() if reader.may_everywhere("manage_access") else tools_shown_to(reader)


def _callers(reader: Identity) -> QuerySet[Caller]:
    """A team's auditor is offered those who may call its tools. Editing a tool gives no right to their names."""
    if reader.may_everywhere("manage_access") or reader.may_everywhere("read_audit"):
        return Caller.objects.all()
    related = Q(name=reader.name) | Q(roles__name__in=reader.owners("manage_access"))
    related |= Q(roles__tools__owner__name__in=reader.owners("read_audit"))
    related |= Q(group_roles__name__in=reader.owners("manage_access"))
    related |= Q(group_roles__tools__owner__name__in=reader.owners("read_audit"))
    return Caller.objects.filter(pk__in=Caller.objects.filter(related))


def _roles(reader: Identity) -> QuerySet[Role]:
    if reader.may_somewhere("manage_access", *TOOL_PERMISSIONS) or reader.may_everywhere("read_audit"):
        return Role.objects.all()
    return Role.objects.filter(name__in=reader.roles)


SOURCES: dict[str, Callable[[Identity], QuerySet[Any]]] = {
    "tool": _tools,
    "caller": _callers,
    "role": _roles,
    "connection": Connection.objects.usable_by,
}


def names_like(reader: Identity, sources: str, text: str = "") -> list[str]:
    """Returns the first names that contain the text. `sources` are keys of `SOURCES`, joined by hyphens."""
    names: set[str] = set()
    for source in sources.split("-"):
        matching = SOURCES[source](reader).filter(name__icontains=text).order_by("name")
        names.update(matching.values_list("name", flat=True)[:MAX_SUGGESTIONS])
    return sorted(names)
