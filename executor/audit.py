"""Writes one record for each call. Concurrent calls share a commit."""

import contextlib
import hashlib
import json
import time
from datetime import UTC, datetime
from typing import Any

from executor.calls import Reply
from executor.config import config
from executor.errors import Failure, printable
from executor.lanes import Database, Lane
from executor.schemas.masking import Scrubber, mask
from executor.schemas.repair import parse_arguments
from registry import jsontext
from registry.models import CallRecord
from registry.models.audit import RUNNING

_FIXED = (
    *("id", "started_at", "door", "tool", "subject_id", "version"),
    *("caller", "key_id", "user_id", "session_id", "request_id", "parent_id"),
)
_FILLED_IN = (
    *("arguments", "repairs", "outcome", "result", "error", "attempts", "output", "traceback"),
    *("cached", "duration_ms", "abandoned_after"),
)
_COLUMNS = _FIXED + _FILLED_IN
_PLACES = f"({', '.join('?' * len(_COLUMNS))})"
_INSERT = f"INSERT INTO {CallRecord._meta.db_table} ({', '.join(_COLUMNS)}) VALUES "
# A write is recorded before it runs, and completed by the same statement.
_OR_COMPLETE = " ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in _FILLED_IN
)
_GRACE_SECONDS = 30
_MOST_REPAIRS = 100


def _insert(database: Database, rows: list[tuple[Any, ...]]) -> list[None]:
    statement = _INSERT + ", ".join([_PLACES] * len(rows)) + _OR_COMPLETE
    values = [value for row in rows for value in row]
    with database.writing():
        database.execute(statement, values)
    return [None] * len(rows)


_lane = Lane(_insert)


def record(reply: Reply, *, running_for: float | None = None) -> None:
    """Returns once the record is committed. `running_for` is the time that a write may still take."""
    call, failure = reply.call, reply.failure
    arguments, secrets = masked_arguments(reply)
    error, traceback = (failure.document(), failure.traceback) if failure else (None, None)
    output = "".join(reply.output) or None
    attempts, result_text = reply.attempts, "null" if failure else reply.result_text
    result, version = reply.result, reply.version
    if not failure and version and version.returns_secrets and version.returns:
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
        result_text = "null" if failure else jsontext.dumps(scrubber.value(result))
    finished = running_for is None
    outcome = failure.code if failure else "dry_run" if call.dry_run else "ok"
    _lane.submit(
        (
            reply.call_id,
            _timestamp(reply.started_at),
            call.door,
            reply.tool,
            reply.entry and reply.entry.tool_id,
            reply.version and reply.version.number,
            call.identity.name,
            call.key_id,
            call.user_id or "",
            call.session_id or "",
            reply.request_id,
            call.parent.call_id if call.parent else "",
            _cut(_stored(arguments)),
            _stored(reply.repairs[:_MOST_REPAIRS]) if reply.repairs else "[]",
            outcome if finished else RUNNING,
            _cut(result_text),
            _stored(error and _cut_error(error)),
            _stored(attempts),
            _stored(output and _cut_text(output)),
            _stored(traceback and _cut_text(traceback)),
            reply.cached,
            reply.duration_ms if finished else None,
            None if running_for is None else _timestamp(time.time() + running_for + _GRACE_SECONDS),
        )
    )


def masked_arguments(reply: Reply) -> tuple[Any, set[str]]:
    """The arguments as they may be stored, and the secrets that were taken out of them."""
    arguments: Any = reply.arguments
    if arguments is None:
        arguments = reply.call.arguments
        if reply.call.refusal is None:
            with contextlib.suppress(Failure):
                arguments = parse_arguments(arguments, False, [])
    secrets: set[str] = set()
    for version in (reply.version, reply.entry and reply.entry.version, *reply.lookalikes):
        if version and version.takes_secrets:
            arguments = mask(arguments, version.parameters.outline, secrets, checked=reply.arguments_checked)
    if reply.call.parent and (inherited := masked_arguments(reply.call.parent)[1]):
        arguments, secrets = Scrubber(inherited).value(arguments), secrets | inherited
    return arguments, secrets


def _timestamp(moment: float) -> str:
    # The form in which Django stores a moment in SQLite. Its PostgreSQL connections read it as UTC.
    return datetime.fromtimestamp(moment, UTC).replace(tzinfo=None).isoformat(" ")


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
