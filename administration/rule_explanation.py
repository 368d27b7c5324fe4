"""The part of Explain that says what each rule decides, about a caller or about one call of theirs."""

from collections.abc import Iterator
from typing import NamedTuple

from executor.call.request import Call
from executor.call.state import Arguments
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog
from executor.guards import recent_tags
from executor.pipeline.arguments import prepare_arguments
from executor.rules.decisions import decide, depends_on_unknown
from executor.rules.facts import Facts
from executor.rules.rule import Rule
from registry.identity import Identity


class CallDetails(NamedTuple):
    """What the reader has said about the call. Without any of it, the call may have any user and session."""

    arguments: str | None = None  # This is JSON text.
    user_id: str | None = None
    session_id: str | None = None


class RuleVerdict(NamedTuple):
    rule: Rule
    message: str
    refuses: bool = False
    asks: bool = False
    is_certain: bool = True


def rule_verdicts(
    catalog: Catalog, identity: Identity, entry: CatalogEntry, details: CallDetails, *, shows_conditions: bool
) -> Iterator[RuleVerdict]:
    """Raises `invalid_input` for arguments that a real call would not get past."""
    if not entry.rules:
        return
    facts = _facts(catalog, identity, entry, details)
    for rule in entry.rules:
        name = f"Rule {rule.number}" + (f" ({rule.when})" if shows_conditions else "")
        said = f" {rule.message}" if rule.message else ""
        if missing := depends_on_unknown(rule, facts):
            effect = "deny a call" if rule.then == "deny" else "ask for approval"
            message = f"{name} may {effect}, depending on {' and '.join(sorted(missing))}.{said}"
            yield RuleVerdict(rule, message, is_certain=False)
        elif (decision := decide([rule], facts)) is None:
            yield RuleVerdict(rule, f"{name} does not apply.")
        elif decision.problem:
            message = f"{name} refuses the call. It cannot be evaluated, because {decision.problem}."
            yield RuleVerdict(rule, message, refuses=True)
        elif decision.refuses:
            yield RuleVerdict(rule, f"{name} denies the call.{said}", refuses=True)
        else:
            yield RuleVerdict(rule, f"{name} asks for approval.{said}", asks=True)


def _facts(catalog: Catalog, identity: Identity, entry: CatalogEntry, details: CallDetails) -> Facts:
    call = Call(
        identity,
        entry.name,
        details.arguments,
        "explain",
        user_id=details.user_id,
        session_id=details.session_id,
    )
    arguments = Arguments()
    unknown = set() if any(details) else {"user_id", "recent_tags"}
    if details.arguments is None:
        unknown.add("arguments")
    else:
        prepare_arguments(call, "explain", entry.version, arguments)
    return Facts(
        arguments=arguments.values or {},
        outline=entry.version.parameters.outline,
        code_defaults=entry.version.plan.defaults,
        caller=identity.name,
        roles=identity.roles,
        user_id=call.user_id,
        load_recent_tags=lambda: recent_tags.seen_by(catalog, call),
        unknown=frozenset(unknown),
    )
