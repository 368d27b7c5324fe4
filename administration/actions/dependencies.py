"""Saving, publishing or test-running a tool needs the use of everything that it reaches."""

from collections.abc import Collection

from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from registry.definitions import Plan
from registry.identity import Identity
from registry.models import Connection, Tool
from registry.names import ROLE_NAME


def dependency_mistakes(
    actor: Identity, name: str, plan: Plan, pending: Collection[str] = ()
) -> list[Detail]:
    """Raises `forbidden` for what the actor may not use. `pending` are tools that are being saved with this one."""
    if plan.admin_only and not actor.admin:
        raise Failure("forbidden", "Only an admin may save or try a tool that runs any query it is sent.")
    mistakes = []
    for wanted, kinds in plan.connections.items():
        field = "spec.connection" if len(kinds) == 1 else "spec.connections"
        shown = printable(wanted, 80)
        found = (
            Connection.objects.usable_by(actor).filter(name=wanted).first()
            if ROLE_NAME.fullmatch(wanted)
            else None
        )
        if (
            found is None
            and not actor.may_everywhere("manage_connections")
            and wanted not in actor.connections
        ):
            raise Failure(
                "forbidden", f"You may not use a connection named '{shown}'. One of your roles must list it."
            )
        if found is None:
            mistakes.append(mistake(field, f"There is no connection named '{shown}'. Create it first."))
        elif found.kind not in kinds:
            mistakes.append(mistake(field, f"{shown} is of kind {found.kind}, not {' or '.join(kinds)}."))
    for wanted in plan.tools:
        tools = Tool.objects.current().named(wanted)
        if wanted == name or wanted in pending:
            continue
        if not (tools.callable_by(actor).exists() or tools.covered_by(actor, "edit_tools").exists()):
            if not actor.may_everywhere("edit_tools"):
                raise Failure("forbidden", f"You may not use a tool named '{printable(wanted, 80)}'.")
            mistakes.append(mistake("spec", f"There is no tool named '{printable(wanted, 80)}'."))
    return mistakes


def require_dependencies(actor: Identity, name: str, plan: Plan) -> None:
    if mistakes := dependency_mistakes(actor, name, plan):
        raise invalid_definition(mistakes)
