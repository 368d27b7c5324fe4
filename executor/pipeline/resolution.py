"""The first step of a call: which tool and version it means, and what follows from that alone."""

from executor.call.request import Call
from executor.call.saved_test import TestRun
from executor.call.state import Resolution
from executor.catalog.canaries import CanarySide
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog, unknown_tool
from executor.core.errors import Failure
from executor.guards.authentication import missing_key
from executor.kinds import KINDS
from executor.pipeline.rollbacks import leads_to_rollback, rolls_back
from registry.identity import Identity

_SEES_EVERY_TOOL = Identity(name="", admin=True)


def resolve(catalog: Catalog, call: Call) -> Resolution:
    """Chooses the version for every later step: an editor's trial, the pinned one, a canary, or the published one."""
    if call.trial:
        return Resolution(catalog.entry_ignoring_access(call.tool), call.trial)
    identity = call.identity if call.is_chosen_by_caller else call.identity.for_nested_calls
    entry = catalog.entry(identity, call.tool)
    if entry is None:
        return _unknown(catalog, call)
    if call.version is None:
        if entry.canary and (audience := call.audience):
            side = CanarySide(entry.canary.id, is_new=entry.canary.includes(audience))
            return Resolution(entry, entry.canary.version if side.is_new else entry.version, canary_side=side)
        return Resolution(entry, entry.version)
    try:
        return Resolution(entry, catalog.pinned(entry.for_audience(call.audience), call.version))
    except Failure as failure:
        return Resolution(entry, entry.version, refusal=failure)


def _unknown(catalog: Catalog, call: Call) -> Resolution:
    if call.identity.anonymous and call.parent is None:
        raise missing_key(call.identity.name)
    similar = catalog.similar_names(call.identity, call.tool)
    hidden = catalog.entry_ignoring_access(call.tool)
    # The caller is told only of its own tools, but its secrets may have been meant for any.
    meant = dict.fromkeys(similar)
    if hidden is None and call.identity.visibility != _SEES_EVERY_TOOL.visibility:
        meant |= dict.fromkeys(catalog.similar_names(_SEES_EVERY_TOOL, call.tool))
    return Resolution(
        entry=hidden,
        lookalikes=tuple(entry for name in meant if (entry := catalog.entry_ignoring_access(name))),
        refusal=unknown_tool(call.tool, similar),
    )


def refuse_if_untestable(
    catalog: Catalog, call: Call, test_run: TestRun, entry: CatalogEntry, version: CompiledVersion
) -> None:
    """A saved test must never write, or do what needs approval, for real."""
    if not (version.writes or entry.requires_approval):
        return
    if call.parent and not _may_run_and_roll_back(catalog, call.identity, entry, version):
        raise test_run.fail(f"A test cannot call {call.tool} for real. Give the test `replies`.")
    kind = version.definition.kind
    if not KINDS[kind].confined:
        raise test_run.fail(f"A {kind} that needs approval cannot be tested: it would run for real.")


def _may_run_and_roll_back(
    catalog: Catalog, identity: Identity, entry: CatalogEntry, version: CompiledVersion
) -> bool:
    if not entry.requires_approval:
        return leads_to_rollback(catalog, identity, version)
    # A statement's result shows data even if it is rolled back. So only someone who could have written the
    # statement may see that without an approval.
    may_use_all = identity.may_everywhere("manage_connections")
    return rolls_back(version) and (may_use_all or set(version.plan.writes_to) <= set(identity.connections))
