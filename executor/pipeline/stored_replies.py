"""Holds a reply that was kept for a replay or a poll to the policies and roles that apply when it is read."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from executor.call.state import CallState
from executor.catalog.lookup import Catalog
from executor.core.errors import Failure
from executor.pipeline.redaction import redacting_tools_below, redaction_of
from executor.redaction.redactor import Redactor, compiled
from executor.redaction.results import redact_error, redact_result
from executor.redaction.trail import STORED_FIELD, ToolRedaction
from executor.sdk.attachments import Attachments, Path
from registry.identity import Identity

_TEXT_FIELDS = ("output", "answer")  # A program and an agent's run have these.


class RedactedReply(NamedTuple):
    document: dict[str, Any]
    attachments: Attachments | None
    withheld: Failure | None = None  # The document has this error in place of all that it held.


def redact_replay(catalog: Catalog, state: CallState) -> None:
    outcome = state.outcome
    assert outcome.replay
    reply = redact_stored(catalog, state.call.identity, outcome.replay, outcome.attachments)
    outcome.replay, outcome.attachments = reply.document, reply.attachments
    outcome.result = reply.document.get("result")
    if reply.withheld:
        outcome.failure = reply.withheld
    elif outcome.failure:
        outcome.failure = Failure.restored(reply.document["error"], outcome.failure.status)


def redact_stored(
    catalog: Catalog, reader: Identity, stored: dict[str, Any], attachments: Attachments | None = None
) -> RedactedReply:
    """Applies each policy that binds the reader now, and did not when the reply was made."""
    document = dict(stored)
    applied: dict[str, str | None] = document.pop(STORED_FIELD, {})
    due = [
        each
        for each in _redactions(catalog, reader, [*applied, *_tools_in(document)])
        if not each.is_exempt and applied.get(each.tool) != each.policy.digest()
    ]
    if not due:
        return RedactedReply(document, attachments)
    # What stood at another tool's paths may be anywhere in this reply by now, under any name.
    if others := [each.tool for each in due if each.policy.paths and each.tool != document.get("tool")]:
        return _withheld(document, others[0])
    redactor = Redactor(compiled(*(each.policy for each in due)))
    entry = catalog.entry_ignoring_access(document.get("tool", ""))
    return _redacted(redactor, document, attachments, is_chunks=bool(entry and entry.version.plan.streams))


def _tools_in(document: dict[str, Any]) -> Iterator[str]:
    if "tool" in document:
        yield document["tool"]
    for call in document.get("calls", ()):
        yield from _tools_in(call)


def _redactions(catalog: Catalog, reader: Identity, names: Iterable[str]) -> set[ToolRedaction]:
    entries = [entry for name in set(names) if (entry := catalog.entry_ignoring_access(name))]
    below = [other for entry in entries for other in redacting_tools_below(catalog, entry.version)]
    return {redaction_of(entry, reader) for entry in (*entries, *below) if entry.redact}


def _withheld(document: dict[str, Any], tool: str) -> RedactedReply:
    message = (
        f"This call has run, so do not repeat it if it writes. Its stored reply is withheld, because it may hold "
        f"parts of a result of {tool} that are now redacted for you."
    )
    failure = Failure("forbidden", message)
    labels: dict[str, Any] = {
        name: document[name] for name in ("call_id", "tool", "session_id") if name in document
    }
    return RedactedReply({"ok": False, **labels, "error": failure.document()}, None, failure)


def _redacted(
    redactor: Redactor, stored: dict[str, Any], attachments: Attachments | None, *, is_chunks: bool = False
) -> RedactedReply:
    document = {name: value for name, value in stored.items() if name not in ("attachments", "content")}
    if "result" in stored:
        if attachments is None and len(document) < len(stored):
            # A polled reply is kept without the places of its files.
            count = len(stored.get("attachments", ()))
            layout = {"paths": list(_file_paths(stored["result"], [], count)), "is_structured": True}
            attachments = Attachments.restored(stored | layout)
        document["result"], attachments = redact_result(
            redactor, stored["result"], attachments, is_chunks=is_chunks
        )
        document |= attachments.reply_fields() if attachments else {}
    if "error" in stored:
        document["error"] = redact_error(redactor, stored["error"])
    if "calls" in stored:
        document["calls"] = [_redacted(redactor, call, None).document for call in stored["calls"]]
    for name in stored.keys() & {*_TEXT_FIELDS, "arguments"}:
        document[name] = redactor.related(stored[name])
    return RedactedReply(document, attachments)


def _file_paths(value: Any, path: Path, count: int) -> Iterator[Path]:
    match value:
        case {"attachment": int(index), **rest} if not rest and 0 <= index < count:
            yield path
        case dict() | list():
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _file_paths(item, [*path, step], count)
