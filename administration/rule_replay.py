"""Says what rules would have decided about a tool's recent recorded calls. Nothing is run or changed."""

import bisect
import dataclasses
import functools
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from administration import listing
from administration.publishing import documents
from administration.publishing.rule_checks import mistakes_against
from administration.publishing.saved_tests import is_truncated
from executor.catalog.lookup import current_catalog
from executor.core.config import config
from executor.core.errors import invalid_definition
from executor.guards.recent_tags import HOUR
from executor.redaction.redactor import REDACTED
from executor.rules.decisions import decide, depends_on_unknown
from executor.rules.facts import Facts
from executor.rules.rule import Rule, parse_rules
from executor.schemas.builders import record
from executor.schemas.masking import MASK
from executor.schemas.outline import Outline
from executor.sdk.file_arguments import holds_summary
from registry import jsontext
from registry.identity import Identity
from registry.models import CallRecord, Tool

MAX_CALLS = 500
REQUEST = record({"rules": documents.POLICY_FIELDS["rules"]})
_MAX_EARLIER_CALLS = 50_000
_HIDDEN = (MASK, REDACTED)
_WHY_UNKNOWN = {
    "arguments": "the log does not hold the arguments that it reads, or holds them masked, redacted or cut",
    "roles": "the caller has been disabled or deleted, so their roles are not known",
    "recent_tags": "the calls before it are not all yours to read, or are too many",
}

Verdict = Literal["denied", "needs_approval", "refused", "unknown"]
_Conversation = tuple[str, str, str]  # This is a caller, a user, and a session or an empty string.


class Match(NamedTuple):
    call: CallRecord
    verdict: Verdict
    rules: list[int]
    reason: str = ""

    def document(self) -> dict[str, Any]:
        call = self.call
        return {
            "call_id": call.id,
            "started_at": call.started_at.isoformat(),
            "caller": call.caller,
            "outcome": call.outcome,
            "verdict": self.verdict,
            "rules": self.rules,
            "reason": self.reason or None,
        }


@dataclasses.dataclass(frozen=True)
class Replay:
    calls: int
    matches: list[Match]  # These are the calls that would not simply have passed, newest first.
    notes: list[str]

    @functools.cached_property
    def counts(self) -> dict[str, int]:
        counted = Counter[str](match.verdict for match in self.matches)
        return {name: counted[name] for name in ("denied", "needs_approval", "refused", "unknown")}

    @property
    def summary(self) -> str:
        if not self.calls:
            return "There are no recorded calls to replay."
        counts = self.counts
        summary = (
            f"Would have denied {counts['denied']} of the last {self.calls} call{'s' * (self.calls > 1)}"
        )
        if counts["needs_approval"]:
            summary += f", and asked for approval of {counts['needs_approval']}"
        summary += "."
        if counts["refused"]:
            summary += f" {counts['refused']} more would have been refused, as a rule cannot be evaluated."
        if counts["unknown"]:
            summary += f" The log does not hold enough to judge {counts['unknown']}."
        return summary

    def document(self) -> dict[str, Any]:
        matches = [match.document() for match in self.matches]
        return {
            "summary": self.summary,
            "calls": self.calls,
            **self.counts,
            "notes": self.notes,
            "matches": matches,
        }


def replay_rules(actor: Identity, name: str, request: Any) -> Replay:
    """Replay the request's `rules`, or else the stored ones, over the calls that the actor may read."""
    tool = listing.managed_tool(actor, name)
    if mistakes := documents.mistakes_in(request, REQUEST):
        raise invalid_definition(mistakes)
    written = request.get("rules", tool.rules)
    if mistakes := mistakes_against(written, tool.shown):
        raise invalid_definition(mistakes)
    rules = parse_rules(written)
    used = {variable for rule in rules for variable in rule.condition.variables}
    columns = ("id", "started_at", "caller", "user_id", "session_id", "outcome", "arguments")
    calls = list(_reached_the_rules(actor, tool).only(*columns).order_by("-started_at")[:MAX_CALLS])
    history = _TagHistory(actor, calls if "recent_tags" in used else [])
    outline, defaults = Outline.of(tool.shown.definition.parameters), tool.shown.parsed_plan.defaults
    catalog = current_catalog()
    matches = []
    for call in calls:
        caller = catalog.caller(call.caller)
        has_known_roles = caller or Identity.is_anonymous_name(call.caller)
        tags = history.tags_before(call) if "recent_tags" in used else []
        facts = Facts(
            arguments=call.arguments,
            outline=outline,
            code_defaults=defaults,
            caller=call.caller,
            roles=caller.roles if caller else (),
            user_id=call.user_id or None,
            now=call.started_at,
            load_recent_tags=list,
            recent_tags=tags,
            unknown=frozenset(["roles"] * (not has_known_roles) + ["recent_tags"] * (tags is None)),
        )
        if match := _judge(call, rules, facts):
            matches.append(match)
    return Replay(len(calls), matches, _notes(actor, tool, used))


def _with_attempts(calls: QuerySet[CallRecord], otherwise: Q) -> QuerySet[CallRecord]:
    return calls.alias(tries=Cast("attempts", TextField())).filter(
        ~Q(tries="[]") | Q(cached=True) | otherwise
    )


def _reached_the_rules(actor: Identity, tool: Tool) -> QuerySet[CallRecord]:
    """A call that was refused for its access, its rate or its arguments never met a rule."""
    calls = CallRecord.objects.readable_by(actor).filter(tool=tool.name, subject=tool).traffic()
    later_refusals = ("approval_required", "approval_denied", "authorization_required", "quota_exceeded")
    return _with_attempts(calls, Q(outcome__in=("denied_by_rule", *later_refusals)))


def _judge(call: CallRecord, rules: tuple[Rule, ...], facts: Facts) -> Match | None:
    decided, undecided = [], {}
    for rule in rules:
        known = facts
        if not _holds_arguments(call, rule):
            known = dataclasses.replace(facts, unknown=facts.unknown | {"arguments"})
        if missing := depends_on_unknown(rule, known):
            undecided[rule] = _WHY_UNKNOWN[min(missing)]
        elif decision := decide([rule], known):
            decided.append(decision)
    for decision in sorted(decided, key=lambda each: bool(each.problem)):
        if decision.refuses:
            verdict: Verdict = "refused" if decision.problem else "denied"
            return Match(call, verdict, [decision.rules[0].number], decision.problem)
    if decided and all(rule.then != "deny" for rule in undecided):
        return Match(call, "needs_approval", [decision.rules[0].number for decision in decided])
    if undecided:
        return Match(call, "unknown", [rule.number for rule in undecided], next(iter(undecided.values())))
    return None


def _holds_arguments(call: CallRecord, rule: Rule) -> bool:
    """Whether the record has the real value of each argument that the rule reads."""
    if not isinstance(call.arguments, dict) or is_truncated(call.arguments):
        return False
    names = rule.condition.argument_names
    read = {name: value for name, value in call.arguments.items() if names is None or name in names}
    text = jsontext.dumps(read)
    return not (any(mark in text for mark in _HIDDEN) or holds_summary(read))


class _TagHistory:
    """Rebuilds `recent_tags` from the log, since the stored ones say nothing of the past."""

    def __init__(self, actor: Identity, calls: list[CallRecord]) -> None:
        self.actor = actor
        self.times: dict[_Conversation, dict[str, list[datetime]]] = defaultdict(lambda: defaultdict(list))
        self.complete_after: datetime | None = None
        if not calls:
            return
        tags = {pk: each for pk, each in Tool.objects.values_list("pk", "tags") if each}
        readable = CallRecord.objects.readable_by(actor).exclude(door="test")
        tagged = readable.filter(
            caller__in={call.caller for call in calls},
            subject__in=list(tags),
            started_at__range=(min(map(_window_start, calls)), calls[0].started_at),
        )
        earlier = _with_attempts(tagged, Q(outcome__in=("running", "replayed"))).order_by("-started_at")
        columns = ("started_at", "caller", "user_id", "session_id", "subject")
        rows = list(earlier.values_list(*columns)[:_MAX_EARLIER_CALLS])
        if len(rows) == _MAX_EARLIER_CALLS:
            self.complete_after = rows[-1][0]
        for started_at, caller, user_id, session_id, tool_id in reversed(rows):
            for session in {session_id, ""}:
                for tag in tags[tool_id]:
                    self.times[caller, user_id, session][tag.lower()].append(started_at)

    def tags_before(self, call: CallRecord) -> list[str] | None:
        """Return None if they cannot be known."""
        start = _window_start(call)
        may_read = self.actor.may_everywhere("read_audit") or call.caller == self.actor.name
        if not may_read or (self.complete_after and start <= self.complete_after):
            return None
        return sorted(
            tag
            for tag, times in self.times[call.caller, call.user_id, call.session_id].items()
            if bisect.bisect_left(times, start) < bisect.bisect_left(times, call.started_at)
        )


def _window_start(call: CallRecord) -> datetime:
    return call.started_at - timedelta(seconds=config.session_seconds if call.session_id else HOUR)


def _notes(actor: Identity, tool: Tool, used: set[str]) -> list[str]:
    notes = []
    if not actor.may("read_audit", tool.owner_name):
        notes.append("Only your own calls were replayed. The others need the permission read_audit.")
    if "roles" in used:
        notes.append("Each caller is taken to have had the roles that they have now.")
    if "recent_tags" in used:
        notes.append("recent_tags was rebuilt from the log, with the tags that the tools have now.")
    return notes
