"""Makes the registry match a bundle of definitions: all of it, or nothing."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db.models import Max

from administration.actions import access, connections, tools
from administration.actions.versions import SavedVersion
from administration.import_export.diffs import diff_of
from administration.import_export.exporting import managed_roles, managed_tools
from administration.import_export.files import SECTIONS
from administration.publishing import documents
from administration.publishing.definitions import CheckedDefinition
from administration.publishing.pre_publish_tests import commit_if_tests_pass
from executor.connections.credentials import HIDDEN
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.kinds import is_from_deployment
from executor.schemas.builders import record
from registry.identity import Identity
from registry.models import Change, Connection, Tool

_NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
BUNDLE = record({section: {"type": "array", "items": _NAMED} for section in SECTIONS})
_REFERENCES = {"type": "object", "additionalProperties": {"type": "string", "maxLength": 4000}}


class _Mistakes(list[Detail]):
    @contextlib.contextmanager
    def noting(self, section: str, name: str) -> Iterator[None]:
        """Collects a failure under the entry's name, and goes on to the next."""
        place = f"{section}.{printable(name, 80)}"
        try:
            yield
        except Failure as failure:
            if failure.status >= 500 or failure.code == "forbidden":
                failure.message = f"{place}: {failure.message}"
                raise
            details = failure.details or [{"path": "", "message": failure.message}]
            self += [
                mistake(f"{place}.{d['path']}".rstrip("."), d["message"], d.get("line")) for d in details
            ]


def apply_bundle(
    actor: Identity, bundle: Any, *, dry_run: bool = False, prune: bool = False
) -> dict[str, Any]:
    mistakes = _Mistakes(documents.mistakes_in(bundle, BUNDLE, hide_values=True) or _repeats(bundle))
    if mistakes:
        raise invalid_definition(mistakes)
    # Checking runs code, so it happens before the transaction.
    checked: dict[str, CheckedDefinition] = {}
    for tool in bundle.get("tools", ()):
        with mistakes.noting("tools", tool["name"]):
            checked[tool["name"]] = tools.check_tool(actor, tool["name"], tool)

    def change() -> tuple[tuple[list[Change], list[SavedVersion]], list[Tool]]:
        last_change = Change.objects.aggregate(last=Max("id"))["last"] or 0
        saved = _save_all(actor, bundle, checked, mistakes)
        if prune and not mistakes:
            _prune(actor, bundle, mistakes)
        if mistakes:
            raise invalid_definition(mistakes)
        changes = list(Change.objects.filter(id__gt=last_change).order_by("id"))
        return (changes, saved), [each.tool for each in saved if each.went_live]

    changes, saved = commit_if_tests_pass(actor, change, dry_run=dry_run, field="tools.{name}.tests")
    described = [
        {"action": c.action, "type": c.subject_type, "name": c.subject, "diff": diff_of(c)} for c in changes
    ]
    warnings = [f"{each.tool.name}: {warning}" for each in saved for warning in each.warnings]
    return {"dry_run": dry_run, "changes": described, "warnings": warnings}


def _repeats(bundle: dict[str, Any]) -> list[Detail]:
    counts = Counter((section, entry["name"]) for section, entries in bundle.items() for entry in entries)
    return [
        mistake(f"{section}.{printable(name, 80)}", "Defined twice.")
        for (section, name), n in counts.items()
        if n > 1
    ]


def _save_all(
    actor: Identity, bundle: dict[str, Any], checked: dict[str, CheckedDefinition], mistakes: _Mistakes
) -> list[SavedVersion]:
    saved = []
    for role in bundle.get("roles", ()):
        with mistakes.noting("roles", role["name"]):
            access.save_role(actor, role["name"], role)
    for connection in bundle.get("connections", ()):
        with mistakes.noting("connections", connection["name"]):
            _save_connection(actor, dict(connection))
    for tool in bundle.get("tools", ()):
        if tool["name"] in checked:
            with mistakes.noting("tools", tool["name"]):
                saved.append(
                    tools.store_tool(actor, tool["name"], tool, checked[tool["name"]], pending=checked)
                )
    return saved


def _save_connection(actor: Identity, document: dict[str, Any]) -> None:
    references = document.pop("references", {})
    if mistakes := documents.mistakes_in(references, _REFERENCES, "references"):
        raise invalid_definition(mistakes)
    try:
        connections.save_connection(actor, document["name"], document, references)
    except Failure as failure:
        for detail in failure.details:
            unset = references.get(detail["path"]) or (
                references.get("url") if detail["path"][:3] == "url" else None
            )
            if unset and (isinstance(failure, connections.MissingSecrets) or document.get("url") == HIDDEN):
                detail["message"] = (
                    f"Set the environment variables in {unset}. No stored secret can stand in."
                )
        raise


def _prune(actor: Identity, bundle: dict[str, Any], mistakes: _Mistakes) -> None:
    """Only the sections that the bundle has, so that a file of tools never deletes a role."""
    existing: dict[str, tuple[Any, Any]] = {
        "tools": (
            [tool for tool in managed_tools(actor) if not is_from_deployment(tool.shown.kind)],
            tools.archive,
        ),
        "connections": (Connection.objects.managed_by(actor), connections.delete_connection),
        "roles": (managed_roles(actor), access.delete_role),
    }
    for section, (things, remove) in existing.items():
        if section in bundle:
            for name in sorted(
                {thing.name for thing in things} - {entry["name"] for entry in bundle[section]}
            ):
                with mistakes.noting(section, name):
                    remove(actor, name)
