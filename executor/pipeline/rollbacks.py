"""Which writes a trial undoes. A trial is a run from the editor's console, or a saved test."""

from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.kinds import KINDS
from registry.identity import Identity


def rolls_back(version: CompiledVersion) -> bool:
    return KINDS[version.definition.kind].rolls_back_trials(version.definition.spec)


def leads_to_rollback(catalog: Catalog, identity: Identity, version: CompiledVersion) -> bool:
    """Whether the tool, or one that it can call, has its trials rolled back."""
    reachable = catalog.reachable(identity, version).values()
    return rolls_back(version) or any(rolls_back(entry.version) for entry in reachable)


def writes_in_trial(version: CompiledVersion) -> bool:
    """Whether a trial of the tool can itself leave a change behind, apart from the tools that it calls."""
    reaches_systems = not KINDS[version.definition.kind].confined or bool(version.plan.connections)
    return version.writes and reaches_systems and not rolls_back(version)
