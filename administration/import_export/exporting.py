"""Everything that someone manages, in a form that `apply` takes back unchanged."""

import itertools
import re
from typing import Any

from administration.publishing import documents
from executor.connections.kinds import CONNECTION_KINDS
from executor.core.errors import Failure
from executor.kinds import is_from_deployment
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Connection, Role, Tool


def managed_roles(actor: Identity) -> list[Role]:
    return [role for role in Role.objects.order_by("name") if actor.may("manage_access", role.name)]


def managed_tools(actor: Identity) -> list[Tool]:
    """Drafts belong to the browser, not to the files."""
    return list(
        Tool.objects.managed_by(actor)
        .current()
        .filter(published__isnull=False)
        .with_details()
        .order_by("name")
    )


def export_bundle(actor: Identity) -> dict[str, list[dict[str, Any]]]:
    bundle = {}
    if actor.may_somewhere("manage_access"):
        bundle["roles"] = [role.document() for role in managed_roles(actor)]
    if actor.may_somewhere("manage_connections"):
        managed = Connection.objects.managed_by(actor).order_by("name")
        variables = {name for each in managed for name in re.findall(r"\$\{(\w+)\}", str(each.references))}
        bundle["connections"] = [_connection(each, variables) for each in managed]
    if actor.may_somewhere(*TOOL_PERMISSIONS):
        bundle["tools"] = [_tool(tool) for tool in managed_tools(actor)]
    if not bundle:
        raise Failure("forbidden", "Exporting needs a permission to manage tools, connections or access.")
    return bundle


def _tool(tool: Tool) -> dict[str, Any]:
    """Policy is written in full, because leaving a field of it out would not restore its default."""
    defaults = documents.defaults(documents.tool_schema())
    written = {
        name: value
        for name, value in tool.shown.written.items()
        if name not in defaults or value != defaults[name]
    }
    if is_from_deployment(written["kind"]):
        written["spec"] = {}  # Its hash would go stale with every deployment.
    return {"name": tool.name, **written, **tool.policy()}


def _connection(connection: Connection, variables: set[str]) -> dict[str, Any]:
    """`variables` are those in use. Two secrets under one name would be given the same value."""

    def reference(place: str, hidden: str) -> str:
        if place in connection.references:
            return str(connection.references[place])
        variable = re.sub(
            r"\W+", "_", f"{connection.name}_{place.rpartition('.')[2]}", flags=re.ASCII
        ).upper()
        variable = next(v for n in itertools.count(1) if (v := variable + f"_{n}" * (n > 1)) not in variables)
        variables.add(variable)
        return f"${{{variable}}}"

    document = CONNECTION_KINDS[connection.kind].replace_secrets(connection.document(), reference)
    return document | {"url": connection.references.get("url", document["url"])}
