"""A version with saved tests goes live only if they pass.

No transaction is held while a tool runs. So the change is made and undone, the tests run against what it would have
left, and then it is made again.
"""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from django.db import transaction

from administration.changes import changing
from administration.publishing.saved_tests import run_saved_tests
from executor.call.request import Call
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog, CatalogEntry, link_for
from executor.connections.open_connection import OpenConnection
from executor.core.errors import Detail, invalid_definition, mistake
from registry.identity import SETUP, Identity
from registry.models import Connection, Tool

Outcome = TypeVar("Outcome")


class _Preview(Catalog):
    """The registry as the change would leave it. Made inside the transaction, and used after it is undone."""

    def __init__(self, going_live: list[Tool]) -> None:
        super().__init__(-1)
        self.sealed = {name: rest for name, *rest in Connection.objects.values_list("name", "kind", "sealed")}
        self.pending = {
            tool.name: CatalogEntry(
                0,
                CompiledVersion(tool.shown.definition, tool.shown.parsed_plan, tool.shown.digest, None),
                requires_approval=tool.requires_approval,
                store_values=tool.store_values,
            )
            for tool in going_live
        }

    def entry(self, identity: Identity, name: str) -> CatalogEntry | None:
        return self.entry_ignoring_access(name) if name in self.pending else super().entry(identity, name)

    def entry_ignoring_access(self, name: str) -> CatalogEntry | None:
        stored = super().entry_ignoring_access(name)
        if name not in self.pending:
            return stored
        return dataclasses.replace(self.pending[name], tool_id=stored.tool_id if stored else 0)

    def load_link(self, name: str) -> OpenConnection | None:
        return link_for(name, *self.sealed[name]) if name in self.sealed else None


def commit_if_tests_pass(
    actor: Identity,
    change: Callable[[], tuple[Outcome, list[Tool]]],
    *,
    dry_run: bool = False,
    field: str = "tests",
) -> Outcome:
    """`change` also returns the tools that it gave a new live version. `field` may hold {name}."""
    passed: set[tuple[str, str]] = set()
    while True:
        with changing():
            outcome, going_live = change()
            untested = [
                t for t in going_live if t.shown.definition.tests and (t.name, t.shown.digest) not in passed
            ]
            if not untested or actor is SETUP:  # The examples were tested before they were shipped.
                transaction.set_rollback(dry_run)
                return outcome
            preview = _Preview(going_live)
            transaction.set_rollback(True)
        if mistakes := [found for tool in untested for found in _failures(actor, preview, tool.name, field)]:
            raise invalid_definition(mistakes)
        passed |= {(tool.name, tool.shown.digest) for tool in untested}


def _failures(actor: Identity, preview: _Preview, name: str, field: str) -> list[Detail]:
    report = run_saved_tests(preview, Call(actor, name, None, "test", trial=preview.pending[name].version))
    return [
        mistake(f"{field.format(name=name)}[{index}]", f"This test fails. {result['problem']}")
        for index, result in enumerate(report["results"])
        if not result["passed"]
    ]
