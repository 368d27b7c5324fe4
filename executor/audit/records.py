"""Writes one record for each call. Concurrent calls share a commit."""

import contextlib
import hashlib
import json
from typing import Any, NamedTuple

from executor.audit import leases
from executor.audit.logs import CALLS, CallRow, timestamp
from executor.call.state import CallState
from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.schemas.masking import MASK, Scrubber, mask
from executor.schemas.outline import Outline
from executor.schemas.repair import parse_arguments
from executor.storage.group_commit import Database, GroupCommit, Statement, placeholders
from registry import jsontext
from registry.models.audit import RUNNING

_COLUMNS = (*CallRow._fields, "signature", "abandoned_after")
_PLACES = placeholders(len(_COLUMNS))
_INSERT = f"INSERT INTO {CALLS.table} ({', '.join(_COLUMNS)}) VALUES "
# A record that was given up for lost may be sealed by now, so it stays as it is.
_COMPLETE = (
    f"UPDATE {CALLS.table} SET ({', '.join(_COLUMNS)}) = {_PLACES} WHERE id = ? AND outcome = '{RUNNING}'"
)
_MOST_REPAIRS = 100
_NOT_STORED = "This tool's values are not stored."


class SignedRow(NamedTuple):
    row: CallRow
    signature: str
    abandoned_after: float | None

    def columns(self) -> tuple[Any, ...]:
        """Return the values in the order of `_COLUMNS`."""
        return *self.row, self.signature, self.abandoned_after


def store(database: Database, records: list[tuple[SignedRow, bool]]) -> list[None]:
    statements: list[Statement] = [
        (_COMPLETE, (*signed.columns(), signed.row.id)) for signed, completes in records if completes
    ]
    if new := [signed.columns() for signed, completes in records if not completes]:
        insert = _INSERT + ", ".join([_PLACES] * len(new)) + " ON CONFLICT (id) DO NOTHING"
        statements.append((insert, [value for row in new for value in row]))
    database.write(statements)
    return [None] * len(records)


_lane = GroupCommit(store, writes=True)


def record(reply: CallState) -> None:
    """Returns once the record is committed."""
    _lane.submit((row_for(reply, reply.outcome), reply.recorded_running))


def record_running(reply: CallState) -> None:
    if not reply.recorded_running:
        leases.acquire(reply.call_id)
        _lane.submit((row_for(reply, RUNNING), False))
        reply.recorded_running = True


def row_for(reply: CallState, outcome: str) -> SignedRow:
    call, running = reply.call, outcome == RUNNING
    error, arguments, repairs, result, attempts, exchanges, output, traceback = (
        _contents(reply) if reply.stores_values and not reply.met_unstored else _without_values(reply)
    )
    row = CallRow(
        started_at=timestamp(reply.started_at),
        id=reply.call_id,
        outcome=outcome,
        error=error,
        door=call.door,
        tool=reply.tool,
        subject_id=(reply.entry and reply.entry.tool_id) or None,
        version=reply.version.number if reply.version else None,
        caller=call.identity.name,
        key_id=call.key_id,
        user_id=call.user_id or "",
        session_id=call.session_id or "",
        request_id=reply.request_id,
        parent_id=call.parent.call_id if call.parent else "",
        approval_id=reply.approval_id,
        replay_of=reply.replay["call_id"] if reply.replay else "",
        arguments=arguments,
        repairs=repairs,
        result=result,
        attempts=attempts,
        exchanges=exchanges,
        output=output,
        traceback=traceback,
        cached=reply.cached,
        duration_ms=None if running else reply.duration_ms,
    )
    return SignedRow(row, CALLS.sign(row), abandoned_after=leases.expiry() if running else None)


def _without_values(reply: CallState) -> tuple[str, ...]:
    """Messages go too, because they quote arguments."""
    error = reply.failure and reply.failure.document() | {"message": _NOT_STORED, "details": []}
    attempts = [{name: each[name] for name in ("outcome", "duration_ms")} for each in reply.attempts]
    return _stored(error), "null", "[]", "null", _stored(attempts), "[]", "null", "null"


def _contents(reply: CallState) -> tuple[str, ...]:
    failure, version = reply.failure, reply.version
    arguments, secrets = masked_arguments(reply)
    error, traceback = (failure.document(), failure.traceback) if failure else (None, None)
    output = "".join(reply.output) or None
    attempts, exchanges = reply.attempts, reply.exchanges
    has_result = not (failure or reply.replay)
    result, result_text = reply.result, reply.result_text if has_result else "null"
    if has_result and version and version.returns_secrets and version.returns:
        result = mask(result, version.returns.outline, secrets, checked=True)
        result_text = jsontext.dumps(result)
    if secrets:
        scrubber = Scrubber(secrets)
        output, traceback = (text and scrubber.text(text) for text in (output, traceback))
        error = error and error | {name: scrubber.value(error[name]) for name in ("message", "details")}
        attempts = [
            each | {"message": scrubber.text(each["message"])} if "message" in each else each
            for each in attempts
        ]
        result_text = jsontext.dumps(scrubber.value(result)) if has_result else "null"
        exchanges = scrubber.value(exchanges)
    if failure and version and version.returns_secrets:
        exchanges = []  # They may hold what must not be stored, and it cannot be picked out.
    return (
        _stored(error and _cut_error(error)),
        _cut(_stored(arguments)),
        _stored(reply.repairs[:_MOST_REPAIRS]) if reply.repairs else "[]",
        _cut(result_text),
        _stored(attempts),
        _cut(_stored(exchanges)) if exchanges else "[]",
        _stored(output and _cut_text(output)),
        _stored(traceback and _cut_text(traceback)),
    )


def masked_arguments(reply: CallState) -> tuple[Any, set[str]]:
    """The arguments as they may be stored, and the secrets that were taken out of them."""
    arguments: Any = reply.arguments
    if arguments is None:
        arguments = reply.call.arguments
        if reply.call.refusal is None:
            with contextlib.suppress(Failure):
                arguments = parse_arguments(arguments, False, [])
    secrets: set[str] = set()
    for version in (
        reply.version,
        reply.entry and reply.entry.version,
        *(each.version for each in reply.lookalikes),
    ):
        if version and version.takes_secrets:
            arguments = mask(arguments, version.parameters.outline, secrets, checked=reply.arguments_checked)
    if reply.secret_inputs:
        hidden = {"properties": {name: {"writeOnly": True} for name in reply.secret_inputs}}
        arguments = (
            mask(arguments, Outline.of(hidden), secrets, checked=True)
            if isinstance(arguments, dict)
            else MASK
        )
    call = reply.call
    if reply.secrets or call.secrets or call.parent:
        known = reply.secrets.union(
            call.secrets or (), masked_arguments(call.parent)[1] if call.parent else ()
        )
        arguments, secrets = Scrubber(known).value(arguments) if known else arguments, secrets | known
    return arguments, secrets


def secrets_in(reply: CallState) -> set[str]:
    """In its arguments and its result."""
    secrets, version = masked_arguments(reply)[1], reply.version
    if version and version.returns_secrets and version.returns:
        mask(reply.result, version.returns.outline, secrets, checked=True)
    return secrets


def _stored(value: Any) -> str:
    """JSON text for any value, even one that was refused for not being JSON."""
    if value is None:
        return "null"
    try:
        text = jsontext.dumps(value)
        if not text.isascii():
            text.encode()
    except RecursionError:
        return '"[nested too deeply to be stored]"'
    except ValueError:  # NaN, or half of a surrogate pair: kept as text that shows it.
        return jsontext.dumps(json.dumps(value, default=str))
    return text


def storable(value: Any) -> Any:
    return jsontext.loads(_stored(value))


def _cut(text: str) -> str:
    encoded = text.encode()
    if len(encoded) <= config.audit_value_bytes:
        return text
    beginning = encoded[: config.audit_value_bytes // 2].decode(errors="ignore")
    digest = hashlib.sha256(encoded).hexdigest()
    return jsontext.dumps({"truncated": True, "bytes": len(encoded), "sha256": digest, "preview": beginning})


def _cut_text(text: str) -> str:
    encoded = text.encode("utf-8", "backslashreplace")
    kept = printable(text, config.audit_value_bytes)
    if len(text) <= config.audit_value_bytes:
        return kept
    return f"{kept}\n[cut: {len(encoded):,} bytes, sha256 {hashlib.sha256(encoded).hexdigest()}]"


def _cut_error(error: dict[str, Any]) -> dict[str, Any]:
    return error | {"message": _cut_text(error["message"])}
