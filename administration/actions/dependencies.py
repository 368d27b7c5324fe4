"""Checks the connections, tools and environment that a tool depends on.

Whoever saves, publishes or tries a tool must be allowed to use all of them.
"""

from collections.abc import Collection

from executor.connections.sql_writes import not_writable
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from registry.definitions import Plan
from registry.identity import Identity
from registry.models import Connection, Environment, Tool
from registry.names import ROLE_NAME


def dependency_mistakes(
    actor: Identity, name: str, plan: Plan, saved_together: Collection[str] = ()
) -> list[Detail]:
    """Return a mistake for each dependency that is missing or of the wrong kind.

    Raises `forbidden` for one that the actor may not use. `saved_together` names the tools that are being
    saved with this one, and so need not exist yet.
    """
    if plan.admin_only and not actor.admin:
        raise Failure("forbidden", "Only an admin may save or try a tool that runs any query it is sent.")
    mistakes = []
    for connection_name, allowed_kinds in plan.connections.items():
        mistakes += _connection_mistakes(
            actor, connection_name, allowed_kinds, writes=connection_name in plan.writes_to
        )
    for tool_name in plan.tools:
        if tool_name != name and tool_name not in saved_together:
            mistakes += _tool_mistakes(actor, tool_name)
    if plan.environment and not Environment.objects.named(plan.environment).exists():
        message = f"There is no environment named '{printable(plan.environment, 80)}'."
        mistakes.append(mistake("spec.environment", message))
    return mistakes


def _connection_mistakes(
    actor: Identity, name: str, allowed_kinds: list[str], *, writes: bool
) -> list[Detail]:
    # A spec with a single `connection` needs one kind. A spec that lists `connections` accepts several.
    field = "spec.connection" if len(allowed_kinds) == 1 else "spec.connections"
    shown = printable(name, 80)
    usable = Connection.objects.usable_by(actor)
    connection = usable.named(name).first()
    if connection is None:
        # Only someone who could have used the connection learns that it does not exist.
        if not actor.may_everywhere("manage_connections") and name not in actor.connections:
            raise Failure(
                "forbidden", f"You may not use a connection named '{shown}'. One of your roles must list it."
            )
        return [mistake(field, f"There is no connection named '{shown}'. Create it first.")]
    if connection.kind not in allowed_kinds:
        return [mistake(field, f"{shown} is of kind {connection.kind}, not {' or '.join(allowed_kinds)}.")]
    if writes and not connection.is_writable:
        return [mistake(field, not_writable(name))]
    return []


def _tool_mistakes(actor: Identity, name: str) -> list[Detail]:
    tools = Tool.objects.current().named(name)
    if tools.callable_by(actor).exists() or tools.covered_by(actor, "edit_tools").exists():
        return []
    if not actor.may_everywhere("edit_tools"):
        raise Failure("forbidden", f"You may not use a tool named '{printable(name, 80)}'.")
    return [mistake("spec", f"There is no tool named '{printable(name, 80)}'.")]


def require_dependencies(actor: Identity, name: str, plan: Plan) -> None:
    """Raise unless everything that the tool depends on exists, and the actor may use it."""
    if mistakes := dependency_mistakes(actor, name, plan):
        raise invalid_definition(mistakes)


def missing_connections(names: Collection[str]) -> list[str]:
    """Return, in order, those of the names that no connection has."""
    stored = Connection.objects.filter(name__in=list(filter(ROLE_NAME.fullmatch, names)))
    return [
        printable(name, 80) for name in sorted(set(names).difference(stored.values_list("name", flat=True)))
    ]
