"""Which policies and values a call has met, in its own tool or in those of the calls around it."""

import functools
from typing import Any, NamedTuple

from executor.redaction.redactor import CompiledPolicy, Redactor, compiled
from registry.redaction import RedactionPolicy

STORED_FIELD = "_redacted_by"


class ToolRedaction(NamedTuple):
    """One tool's policy, as it stands for one caller."""

    tool: str
    policy: RedactionPolicy
    is_exempt: bool


class RedactionTrail(NamedTuple):
    """All of this is kept out of the call's record, whoever the caller is."""

    tools: frozenset[ToolRedaction]
    values: frozenset[str] = frozenset()  # These were found at a policy's paths.

    def redactor(self) -> Redactor:
        redactor = Redactor(_compiled_for(self.tools), self.values)
        redactor.look_for_repeats()
        return redactor


@functools.lru_cache(maxsize=512)
def _compiled_for(tools: frozenset[ToolRedaction]) -> CompiledPolicy:
    return compiled(*(each.policy for each in tools))


def joined(first: RedactionTrail | None, second: RedactionTrail | None) -> RedactionTrail | None:
    if first is None or second is None:
        return first or second
    return RedactionTrail(first.tools | second.tools, first.values | second.values)


def for_storage(reply: dict[str, Any], trail: RedactionTrail | None) -> dict[str, Any]:
    """Notes which policies the reply was redacted by, and from which its caller was exempt.

    Whoever reads it again must pass it through `stored_replies.redact_stored`, which takes the note out.
    """
    if trail is None:
        return reply
    applied: dict[str, str | None] = {}
    for each in trail.tools:
        # If the policy or the caller's roles changed during the call, neither state holds for all of it.
        is_certain = not each.is_exempt and each.tool not in applied
        applied[each.tool] = each.policy.digest() if is_certain else None
    return reply | {STORED_FIELD: applied}
