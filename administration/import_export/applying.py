"""Makes the registry match a bundle of definitions: all of it, or nothing."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Max

from administration.actions import access, connections, environments, tools, toolsets, webhooks
from administration.actions.versions import SavedVersion
from administration.import_export.canaries import (
    AppliedCanaries,
    CheckedCanary,
    apply_canary,
    canary_definitions,
    check_canary,
    without_canary,
)
from administration.import_export.diffs import diff_of
from administration.import_export.environments import build_entry, environments_named_by
from administration.import_export.exporting import managed_roles, managed_tools
from administration.import_export.files import SECTIONS
from administration.import_export.variables import fill_connection, fill_webhook
from administration.publishing import documents
from administration.publishing.definitions import CheckedDefinition
from administration.publishing.pre_publish_tests import AppliedChange, commit_if_tests_pass
from executor.catalog.environments import EnvironmentState
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.kinds import is_from_deployment
from executor.schemas.builders import record
from registry.identity import Identity
from registry.models import Change, Connection, Environment, Role, Tool, Toolset, Webhook
from registry.models.environments import READY

_NAMED_ENTRY = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
BUNDLE = record({section: {"type": "array", "items": _NAMED_ENTRY} for section in SECTIONS})
_REFERENCES = {"type": "object", "additionalProperties": {"type": "string", "maxLength": 4000}}


class _Mistakes(list[Detail]):
    """The mistakes of a whole bundle, so that they can be reported together."""

    @contextlib.contextmanager
    def collecting(self, section: str, name: str) -> Iterator[None]:
        """Catch one entry's failure and add it under that entry's path, so that the next can be tried.

        A lack of permission or a fault of the server still stops everything.
        """
        entry_path = f"{section}.{printable(name, 80)}"
        try:
            yield
        except Failure as failure:
            if failure.status >= 500 or failure.code == "forbidden":
                failure.message = f"{entry_path}: {failure.message}"
                raise
            for detail in failure.details or [mistake("", failure.message)]:
                path = f"{entry_path}.{detail['path']}".rstrip(".")
                self.append(mistake(path, detail["message"], detail.get("line")))


@dataclass(frozen=True)
class _AppliedBundle:
    changes: list[Change]  # The rows that it added to the change log.
    saved_versions: list[SavedVersion]
    canary_warnings: list[str]


def apply_bundle(
    actor: Identity,
    bundle: Any,
    *,
    dry_run: bool = False,
    prune: bool = False,
    secret_advice: str = "Set the environment variables in {reference}.",
) -> dict[str, Any]:
    """Save every entry of the bundle, and return the API's report of what changed.

    `prune` also removes what the bundle leaves out. `dry_run` does everything and then rolls it back.
    `secret_advice` says how to supply a secret that the bundle only refers to.
    """
    mistakes = _Mistakes(documents.mistakes_in(bundle, BUNDLE, hide_values=True) or _duplicate_names(bundle))
    if mistakes:
        raise invalid_definition(mistakes)
    builds = _build_environments(actor, bundle, mistakes)
    new_environments = {name: EnvironmentState(READY, built.lock.build_id) for name, built in builds.items()}
    # Checking runs code, so it happens before the transaction.
    checked: dict[str, CheckedDefinition] = {}
    checked_canaries: dict[str, CheckedCanary | None] = {}
    urls = {connection["name"]: connection.get("url") for connection in bundle.get("connections", ())}
    new_urls = {name: url for name, url in urls.items() if isinstance(url, str) and "://" in url}
    for tool in bundle.get("tools", ()):
        with mistakes.collecting("tools", tool["name"]):
            checked[tool["name"]] = tools.check_tool(
                actor, tool["name"], without_canary(tool), new_urls, new_environments
            )
            checked_canaries[tool["name"]] = check_canary(actor, tool, new_urls, new_environments)

    def change() -> AppliedChange[_AppliedBundle]:
        last_change_id = Change.objects.aggregate(last=Max("id"))["last"] or 0
        # Each section may name those before it.
        _save_roles_and_connections(actor, bundle, mistakes, secret_advice)
        rebuilt = _save_environments(actor, bundle, builds, mistakes)
        saved_versions = _save_tools_and_toolsets(actor, bundle, checked, mistakes)
        canaries = _save_canaries(actor, bundle, saved_versions, checked_canaries, mistakes)
        _save_webhooks(actor, bundle, mistakes, secret_advice)
        if prune and not mistakes:
            _prune(actor, bundle, mistakes)
        if mistakes:
            raise invalid_definition(mistakes)
        changes = list(Change.objects.filter(id__gt=last_change_id).order_by("id"))
        return AppliedChange(
            result=_AppliedBundle(
                changes=changes, saved_versions=saved_versions, canary_warnings=canaries.warnings
            ),
            newly_live=[saved.tool for saved in saved_versions if saved.went_live],
            new_canaries=canaries.started,
            rebuilt_environments=rebuilt,
        )

    applied = commit_if_tests_pass(actor, change, dry_run=dry_run, path_prefix="tools.{name}.")
    warnings = [
        f"{saved.tool.name}: {warning}" for saved in applied.saved_versions for warning in saved.warnings
    ]
    warnings += applied.canary_warnings
    return {"dry_run": dry_run, "changes": [_describe(row) for row in applied.changes], "warnings": warnings}


def _describe(change: Change) -> dict[str, str]:
    return {
        "action": change.action,
        "type": change.subject_type,
        "name": change.subject,
        "diff": diff_of(change),
    }


def _duplicate_names(bundle: dict[str, Any]) -> list[Detail]:
    counts = Counter((section, entry["name"]) for section, entries in bundle.items() for entry in entries)
    return [
        mistake(f"{section}.{printable(name, 80)}", "Defined twice.")
        for (section, name), count in counts.items()
        if count > 1
    ]


def _build_environments(
    actor: Identity, bundle: dict[str, Any], mistakes: _Mistakes
) -> dict[str, environments.FinishedBuild]:
    """Raises if one fails, since each tool that uses it would only add a mistake that says the same."""
    builds = {}
    entries = bundle.get("tools", [])
    needed = environments_named_by(entries + canary_definitions(entries))
    for entry in bundle.get("environments", ()):
        with mistakes.collecting("environments", entry["name"]):
            if built := build_entry(actor, entry, needed):
                builds[entry["name"]] = built
    if mistakes:
        raise invalid_definition(mistakes)
    return builds


def _save_roles_and_connections(
    actor: Identity, bundle: dict[str, Any], mistakes: _Mistakes, secret_advice: str
) -> None:
    for role in bundle.get("roles", ()):
        with mistakes.collecting("roles", role["name"]):
            access.save_role(actor, role["name"], role)
    for connection in bundle.get("connections", ()):
        with mistakes.collecting("connections", connection["name"]):
            _save_connection(actor, dict(connection), secret_advice)


def _save_environments(
    actor: Identity,
    bundle: dict[str, Any],
    builds: dict[str, environments.FinishedBuild],
    mistakes: _Mistakes,
) -> list[str]:
    """Return the names of those that have a new working build."""
    rebuilt = []
    for entry in bundle.get("environments", ()):
        name = entry["name"]
        with mistakes.collecting("environments", name):
            if environments.save_environment(actor, name, entry, builds.get(name)).has_new_build:
                rebuilt.append(name)
    return rebuilt


def _save_tools_and_toolsets(
    actor: Identity, bundle: dict[str, Any], checked: dict[str, CheckedDefinition], mistakes: _Mistakes
) -> list[SavedVersion]:
    saved = []
    for tool in bundle.get("tools", ()):
        if tool["name"] in checked:
            with mistakes.collecting("tools", tool["name"]):
                saved.append(
                    tools.store_tool(actor, tool["name"], tool, checked[tool["name"]], saved_together=checked)
                )
    for toolset in bundle.get("toolsets", ()):
        with mistakes.collecting("toolsets", toolset["name"]):
            toolsets.save_toolset(actor, toolset["name"], toolset)
    return saved


def _save_canaries(
    actor: Identity,
    bundle: dict[str, Any],
    saved_versions: list[SavedVersion],
    checked: dict[str, CheckedCanary | None],
    mistakes: _Mistakes,
) -> AppliedCanaries:
    applied = AppliedCanaries()
    entries = {entry["name"]: entry for entry in bundle.get("tools", ())}
    for saved in saved_versions:
        name = saved.tool.name
        if name in checked and (checked[name] or saved.tool.canary):
            with mistakes.collecting("tools", name):
                apply_canary(actor, entries[name], checked[name], applied)
    return applied


def _save_webhooks(actor: Identity, bundle: dict[str, Any], mistakes: _Mistakes, secret_advice: str) -> None:
    for webhook in bundle.get("webhooks", ()):
        name = webhook["name"]
        with mistakes.collecting("webhooks", name):
            filled = webhook if "references" in webhook else fill_webhook(webhook, {}, f"webhooks.{name}")
            _save_with_references(webhooks.save_webhook, actor, dict(filled), secret_advice)


def _save_connection(actor: Identity, document: dict[str, Any], secret_advice: str) -> None:
    # No command has filled it in if an export is posted straight back.
    if "references" not in document:
        document = fill_connection(document, {}, f"connections.{document['name']}")
    _save_with_references(connections.save_connection, actor, document, secret_advice)


def _save_with_references(
    save: Callable[[Identity, str, Any, dict[str, str]], object],
    actor: Identity,
    document: dict[str, Any],
    secret_advice: str,
) -> None:
    """Save an entry that has secrets. Its `references` say which variables its values were filled in from."""
    references = document.pop("references")
    if mistakes := documents.mistakes_in(references, _REFERENCES, "references"):
        raise invalid_definition(mistakes)
    try:
        save(actor, document["name"], document, references)
    except Failure as failure:
        # A file supplies its secrets through variables, so the message names the ones to set.
        if isinstance(failure, connections.MissingSecrets):
            for detail in failure.details:
                if reference := _reference_at(detail["path"], references):
                    detail["message"] = (
                        f"{secret_advice.format(reference=reference)} No stored secret can stand in."
                    )
        raise


def _reference_at(path: str, references: dict[str, str]) -> str | None:
    """Return the text with ${VARIABLE} that the file gave for this field, or for the URL that it is part of."""
    if references.get(path):
        return references[path]
    return references.get(path.partition(".")[0])


def _prune(actor: Identity, bundle: dict[str, Any], mistakes: _Mistakes) -> None:
    """Archive or delete what the actor manages and the bundle leaves out.

    Only the sections that the bundle has are pruned, so that a file of tools never deletes a role.
    """

    def prune_section(
        section: str,
        stored: Iterable[Webhook | Toolset | Tool | Environment | Connection | Role],
        remove: Callable[[Identity, str], None],
    ) -> None:
        if section not in bundle:
            return
        wanted_names = {entry["name"] for entry in bundle[section]}
        for name in sorted({row.name for row in stored} - wanted_names):
            with mistakes.collecting(section, name):
                remove(actor, name)

    stored_tools = [tool for tool in managed_tools(actor) if not is_from_deployment(tool.shown.kind)]
    prune_section("webhooks", Webhook.objects.managed_by(actor), webhooks.delete_webhook)
    prune_section("toolsets", Toolset.objects.managed_by(actor), toolsets.delete_toolset)
    prune_section("tools", stored_tools, tools.archive)
    prune_section("environments", Environment.objects.managed_by(actor), environments.delete_environment)
    prune_section("connections", Connection.objects.managed_by(actor), connections.delete_connection)
    prune_section("roles", managed_roles(actor), access.delete_role)
