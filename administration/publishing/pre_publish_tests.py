"""Lets a version go live only if its saved tests pass, and the system behind it has been asked about it.

No transaction may be held while a tool runs. So the change is made and rolled back, the tests run against a
preview of what it would have left, and then it is made again.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from django.db import transaction

from administration.changes import changing
from administration.publishing.environment_tests import live_users, require_tests_pass
from administration.publishing.saved_tests import run_saved_tests
from administration.publishing.upstream_checks import UpstreamChecks
from executor.call.request import Call
from executor.catalog.compiled import CompiledVersion
from executor.catalog.connections import open_stored_connection
from executor.catalog.entries import CatalogEntry
from executor.catalog.environments import EnvironmentState, load_environments
from executor.catalog.lookup import Catalog
from executor.connections.open_connection import OpenConnection
from executor.core.errors import Detail, invalid_definition, mistake, printable
from executor.kinds import KINDS
from executor.rules.rule import parse_rules
from executor.schemas.masking import mask
from registry import jsontext
from registry.definitions import Definition
from registry.identity import SETUP, Identity
from registry.models import Connection, Tool
from registry.redaction import RedactionPolicy

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AppliedChange(Generic[Result]):
    """What a change reports once it is made, before its transaction is committed."""

    result: Result
    newly_live: list[Tool]  # The tools that it gave a new published version.
    new_canaries: Sequence[Tool] = ()  # It started a canary of each of these.
    rebuilt_environments: Sequence[str] = ()  # It gave these a new working build.


def _unsaved_version(tool: Tool) -> CompiledVersion:
    return CompiledVersion(tool.shown.definition, tool.shown.parsed_plan, tool.shown.digest, number=None)


class _PreviewCatalog(Catalog):
    """The registry as a change would leave it. It is made inside the transaction, and used after the rollback."""

    def __init__(self, newly_live: list[Tool]) -> None:
        super().__init__(-1)  # No stored generation has this number.
        self.stored_connections = {connection.name: connection for connection in Connection.objects.all()}
        self.stored_environments = load_environments()
        self.new_entries = {
            tool.name: CatalogEntry(
                tool_id=0,  # A new tool loses its id in the rollback. `entry_ignoring_access` adds an old one's.
                version=_unsaved_version(tool),
                requires_approval=tool.requires_approval,
                rules=parse_rules(tool.rules),
                store_values=tool.store_values,
                name=tool.name,
                redact=RedactionPolicy.from_document(tool.redact),
            )
            for tool in newly_live
        }

    def entry(self, identity: Identity, name: str) -> CatalogEntry | None:
        return self.entry_ignoring_access(name) if name in self.new_entries else super().entry(identity, name)

    def entry_ignoring_access(self, name: str) -> CatalogEntry | None:
        stored = super().entry_ignoring_access(name)
        if name not in self.new_entries:
            return stored
        return dataclasses.replace(self.new_entries[name], tool_id=stored.tool_id if stored else 0)

    def environments(self) -> dict[str, EnvironmentState]:
        return self.stored_environments

    def load_connection(self, name: str) -> OpenConnection | None:
        connection = self.stored_connections.get(name)
        return open_stored_connection(name, connection.kind, connection.sealed) if connection else None


def commit_if_tests_pass(
    actor: Identity,
    change: Callable[[], AppliedChange[Result]],
    *,
    dry_run: bool = False,
    path_prefix: str = "",
) -> Result:
    """Make a change and return its result, or raise `invalid_definition` if a version may not go live.

    `change` may be called several times. `path_prefix` goes before the path of each mistake, with {name}
    standing for the tool's name.
    """
    passed: set[tuple[str, str]] = set()  # The name and digest of each version that has passed.
    upstream = UpstreamChecks()
    # Someone else's edit can alter what the change publishes, so this repeats until nothing is untested.
    while True:
        with transaction.atomic():
            with changing() as open_change:
                applied = change()
                released = applied.newly_live + [
                    tool.with_canary_published() for tool in applied.new_canaries
                ]
                released_ids = {tool.published_id for tool in released}
                untested = [
                    tool
                    for tool in released
                    if _needs_testing(tool.shown.definition) and (tool.name, tool.shown.digest) not in passed
                ]
                untried = [
                    tool
                    for tool in live_users(applied.rebuilt_environments)
                    if tool.published_id not in released_ids and (tool.name, tool.shown.digest) not in passed
                ]
                # The examples were tested before they were shipped.
                open_change.is_provisional = bool(untested or untried) and actor is not SETUP
                open_change.is_dry_run = dry_run
                open_change.noted = upstream.warnings
            if not open_change.is_provisional:
                transaction.set_rollback(dry_run)
                return applied.result
            preview = _PreviewCatalog(applied.newly_live)
            transaction.set_rollback(True)
        mistakes = []
        for tool in untested:
            version = _unsaved_version(tool)
            found = upstream.mistakes_in(tool.name, version, preview)
            found += _failed_tests(actor, preview, tool.name, version)
            prefix = path_prefix.format(name=tool.name)
            if prefix and tool.canary and tool.canary.version_id == tool.published_id:
                prefix += "canary.definition."
            mistakes += [mistake(prefix + each["path"], each["message"], each.get("line")) for each in found]
        if mistakes:
            raise invalid_definition(mistakes)
        require_tests_pass(actor, untried, preview)
        passed |= {(tool.name, tool.shown.digest) for tool in untested + untried}


def _needs_testing(definition: Definition) -> bool:
    return bool(definition.tests) or KINDS[definition.kind].checks_upstream


def _failed_tests(
    actor: Identity, preview: _PreviewCatalog, name: str, version: CompiledVersion
) -> list[Detail]:
    report = run_saved_tests(Call(actor, name, None, "test", trial=version), preview)
    return [
        mistake(
            f"tests[{index}]", f"The test {_title_of(result['test'], version)} fails. {result['problem']}"
        )
        for index, result in enumerate(report["results"])
        if not result["passed"]
    ]


def _title_of(test: dict[str, Any], version: CompiledVersion) -> str:
    """Return the test's name, or else its arguments without their secrets."""
    if "name" in test:
        return f"'{test['name']}'"
    arguments = mask(test.get("arguments", {}), version.parameters.outline, set(), checked=False)
    return f"with the arguments {printable(jsontext.dumps(arguments), 200)}"
