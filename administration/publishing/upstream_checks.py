"""Asks the system behind a tool, such as its database, about a version that is about to go live."""

from dataclasses import dataclass, field

from administration.changes import Consequence, Severity
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Detail, Failure
from executor.kinds import KINDS
from registry.identity import SETUP


@dataclass
class UpstreamChecks:
    """The checks of one change, which may publish many tools."""

    warnings: list[Consequence] = field(default_factory=list)
    # Each is waited for only once, however many tools use it.
    _failures_by_connections: dict[frozenset[str], Failure] = field(default_factory=dict)

    def mistakes_in(self, name: str, version: CompiledVersion, preview: Catalog) -> list[Detail]:
        """Return the upstream's complaints if this would replace a version that works. Otherwise only warn.

        Nothing breaks if nothing worked before, and a tool may be published ahead of its table.
        """
        try:
            complaints = self._ask(version, preview)
            live = current_catalog().entry(SETUP, name) if complaints else None
            if live and not self._ask(live.version, current_catalog()):
                return complaints
        except Failure as failure:
            self.warnings.append(
                Consequence(name, f"It could not be checked. {failure.message}", Severity.NOTE)
            )
            return []
        self.warnings += [
            Consequence(name, f"Every call will fail. {each['message']}") for each in complaints
        ]
        return []

    def _ask(self, version: CompiledVersion, catalog: Catalog) -> list[Detail]:
        connections = frozenset(version.plan.connections)
        if connections in self._failures_by_connections:
            raise self._failures_by_connections[connections]
        try:
            return KINDS[version.definition.kind].ask_upstream(version.definition.spec, catalog)
        except Failure as failure:
            self._failures_by_connections[connections] = failure
            raise
