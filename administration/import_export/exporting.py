"""Exports everything that someone manages, in a form that `apply` takes back unchanged."""

import re
from typing import Any

from administration.import_export.environments import environment_entry
from administration.import_export.variables import names_in
from administration.publishing import documents
from administration.publishing.saved_test_secrets import has_secrets_in_tests
from executor.connections.credentials import HIDDEN
from executor.connections.kinds import CONNECTION_KINDS
from executor.core.errors import Failure
from executor.kinds import is_from_deployment
from registry.identity import MANAGE_WEBHOOKS, TOOL_PERMISSIONS, Identity
from registry.models import Connection, Environment, Role, Tool, Toolset, ToolVersion, Webhook

_MAX_NAMED_TOOLS = 20  # The warning must fit into an HTTP header.


def managed_roles(actor: Identity) -> list[Role]:
    return [role for role in Role.objects.order_by("name") if actor.may("manage_access", role.name)]


def managed_tools(actor: Identity) -> list[Tool]:
    """Return the actor's published tools. A tool with only a draft is neither exported nor pruned."""
    return list(
        Tool.objects.managed_by(actor)
        .current()
        .filter(published__isnull=False)
        .with_details()
        .order_by("name")
    )


def export_bundle(actor: Identity) -> dict[str, list[dict[str, Any]]]:
    """Return a section for the roles, connections and tools that the actor has a permission for, and any others."""
    bundle = {}
    webhooks = Webhook.objects.managed_by(actor).select_related("owner").order_by("name")
    used_variables = {variable for webhook in webhooks for variable in names_in(str(webhook.references))}
    if actor.may_somewhere("manage_access"):
        bundle["roles"] = [_role_entry(role) for role in managed_roles(actor)]
    if actor.may_somewhere("manage_connections"):
        managed = Connection.objects.managed_by(actor).order_by("name")
        used_variables |= {
            variable for connection in managed for variable in names_in(str(connection.references))
        }
        bundle["connections"] = [_connection_entry(connection, used_variables) for connection in managed]
    if environments := Environment.objects.managed_by(actor).select_related("owner").order_by("name"):
        bundle["environments"] = [environment_entry(environment) for environment in environments]
    if actor.may_somewhere(*TOOL_PERMISSIONS):
        bundle["tools"] = [_tool_entry(tool) for tool in managed_tools(actor)]
        if toolsets := Toolset.objects.managed_by(actor).select_related("owner").order_by("name"):
            bundle["toolsets"] = [toolset.document() for toolset in toolsets]
    if webhooks:
        bundle["webhooks"] = [_webhook_entry(webhook, used_variables) for webhook in webhooks]
    if not bundle and not actor.may_somewhere("manage_environments", MANAGE_WEBHOOKS):
        raise Failure("forbidden", "Exporting needs a permission to manage tools, connections or access.")
    return bundle


def _role_entry(role: Role) -> dict[str, Any]:
    """Empty `groups` are left out, so that files which were exported before roles had them do not change."""
    return {name: value for name, value in role.document().items() if name != "groups" or value}


def export_warning(actor: Identity) -> str | None:
    """Return a warning if the export holds secrets. They cannot be left out, or `apply` would change the tests."""
    exported = Tool.objects.managed_by(actor).current().filter(published__isnull=False)
    tested = ToolVersion.objects.in_use().with_saved_tests().filter(tool__in=exported)
    names = sorted(
        {
            version.tool.name
            for version in tested.select_related("tool__canary")
            if version.is_live_in(version.tool) and has_secrets_in_tests(version.definition)
        }
    )
    if not names:
        return None
    listed = ", ".join(names[:_MAX_NAMED_TOOLS])
    if len(names) > _MAX_NAMED_TOOLS:
        listed += f" and {len(names) - _MAX_NAMED_TOOLS:,} more"
    return (
        f"The saved tests of {listed} hold secret values, which an export shows in clear. "
        "Make sure that they are made up before you share it."
    )


def _tool_entry(tool: Tool) -> dict[str, Any]:
    """Return the tool's definition without its default values, and its whole policy.

    The policy is written in full because leaving out one of its fields would not restore the default.
    """
    entry = {"name": tool.name, **_definition_entry(tool.shown), **tool.policy()}
    if tool.canary:
        entry["canary"] = {
            "percent": tool.canary.percent,
            "definition": _definition_entry(tool.canary.version),
        }
    return entry


def _definition_entry(version: ToolVersion) -> dict[str, Any]:
    defaults = documents.defaults(documents.tool_schema())
    written = {
        name: value
        for name, value in version.written.items()
        if name not in defaults or value != defaults[name]
    }
    if is_from_deployment(written["kind"]):
        written["spec"] = {}  # The spec holds a hash of the code, which each deployment may change.
    return written


def _connection_entry(connection: Connection, used_variables: set[str]) -> dict[str, Any]:
    """Return the connection with ${VARIABLE} in place of each secret. New names join `used_variables`."""

    def reference(place: str, secret: str) -> str:
        if place in connection.references:
            return str(connection.references[place])
        field_name = place if place.startswith("proxy.") else place.rpartition(".")[2]
        return _new_reference(f"{connection.name}_{field_name}", used_variables)

    kind = CONNECTION_KINDS[connection.kind]
    urls = {
        name: text
        for name, text in connection.references.items()
        if name in kind.url_fields and name in connection.shown
    }
    return kind.replace_secrets(connection.document(), reference) | urls


def _webhook_entry(webhook: Webhook, used_variables: set[str]) -> dict[str, Any]:
    """An address that holds a secret is replaced as a whole."""
    entry = webhook.document()
    for field, shown in webhook.shown.items():
        if shown is None:
            del entry[field]
        elif field in webhook.references:
            entry[field] = webhook.references[field]
        elif shown.endswith(HIDDEN):
            entry[field] = _new_reference(f"{webhook.name}_webhook_{field}", used_variables)
    return entry


def _new_reference(words: str, used_variables: set[str]) -> str:
    variable = _unused_name(re.sub(r"\W+", "_", words, flags=re.ASCII).upper(), used_variables)
    used_variables.add(variable)
    return "${" + variable + "}"


def _unused_name(wanted: str, used: set[str]) -> str:
    """Return NAME, or else NAME_2 and so on. Two secrets under one name would be given the same value."""
    name = wanted
    number = 1
    while name in used:
        number += 1
        name = f"{wanted}_{number}"
    return name
