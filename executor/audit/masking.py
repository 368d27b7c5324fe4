"""A call's values as they may be stored: without secrets or redacted parts, and cut to size."""

import contextlib
import difflib
import hashlib
import json
from typing import Any, NamedTuple

from executor.audit.redacted_values import recorded_exchanges, recorded_result, recorded_summary
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.connections.sql_writes import counted_rows
from executor.core.config import config
from executor.core.errors import Detail, Failure, printable
from executor.redaction.redactor import Redactor
from executor.redaction.results import redact_block, redact_details, redact_error
from executor.schemas.aliases import with_real_names
from executor.schemas.masking import MASK, Scrubber, mask, with_secret_properties
from executor.schemas.outline import Outline
from executor.schemas.repair import parse_arguments
from executor.sdk.attachments import Attachments
from executor.sdk.file_arguments import summarized
from registry import jsontext
from registry.fields import Unreadable, parse_log_json

_MAX_NAMES_COMPARED = 100
_SCALARS = frozenset([str, int, float, bool, type(None)])
_NOT_STORED = "This tool's values are not stored."
_TOO_DEEP = '"[nested too deeply to be stored]"'


class MaskedArguments(NamedTuple):
    value: Any
    secrets: set[str]  # These were taken out, and must be taken out wherever else they appear.


class StoredValues(NamedTuple):
    """The columns of a record that can hold a caller's data, each as JSON text."""

    error: str
    attempts: str
    arguments: str = "null"
    repairs: str = "[]"
    result: str = "null"
    exchanges: str = "[]"
    output: str = "null"
    traceback: str = "null"
    attachments: str | None = None


def masked_arguments(state: CallState) -> MaskedArguments:
    call, privacy = state.call, state.privacy
    arguments = _as_parsed_as_possible(state)
    secrets: set[str] = set()
    # A secret is masked if any schema that the caller may have had in mind says that it is one.
    for version in dict.fromkeys(privacy.versions_with_secrets):
        outline = _outline_for(arguments, version, privacy.secret_inputs)
        arguments = mask(arguments, outline, secrets, checked=state.arguments.are_valid)
    if privacy.secrets or call.known_secrets or call.parent:
        secrets.update(
            privacy.secrets, call.known_secrets or (), call.parent.secrets() if call.parent else ()
        )
    if secrets:
        arguments = _without_repeats(arguments, secrets, state.resolution.version)
    return MaskedArguments(arguments, secrets)


def _outline_for(arguments: Any, version: CompiledVersion, secret_inputs: set[str]) -> Outline:
    """The version's parameters, with a workflow's secret inputs and misspelt secret names marked as secret too."""
    outline = version.parameters.outline
    names = secret_inputs
    if isinstance(arguments, dict):
        names = names | _misspelt_secret_names(arguments, outline, secret_inputs)
    return Outline.of(with_secret_properties(version.definition.parameters, names)) if names else outline


def _misspelt_secret_names(arguments: dict[str, Any], outline: Outline, secret_inputs: set[str]) -> set[str]:
    """A schema that allows any name accepts a misspelt one, so such a call is not refused."""
    declared = set(outline.all("properties"))
    undeclared = [name for name in arguments if name not in declared][:_MAX_NAMES_COMPARED]
    if not undeclared:
        return set()
    missing = [
        name.casefold()
        for name in declared - arguments.keys()
        if name in secret_inputs or outline.child(name).secret
    ]
    return {name for name in undeclared if difflib.get_close_matches(name[:64].casefold(), missing, 1)}


def _without_repeats(arguments: Any, secrets: set[str], version: CompiledVersion | None) -> Any:
    """Masks the secrets in the other arguments too. A parameter's own name is public, so it stays readable."""
    scrubber = Scrubber(secrets, finds_cut_secrets=True)
    declared = set(version.parameters.outline.all("properties")) if version else set()
    try:
        if not isinstance(arguments, dict):
            return scrubber.value(arguments)
        return {
            name if name in declared else scrubber.text(name): scrubber.value(value)
            for name, value in arguments.items()
        }
    except RecursionError:
        return MASK


def _as_parsed_as_possible(state: CallState) -> Any:
    """A call may have been refused before its arguments were parsed, and only parsed ones can be masked in part."""
    if state.arguments.values is not None:
        return state.arguments.values
    arguments, version = state.call.arguments, state.resolution.version
    if state.call.refusal is None:
        with contextlib.suppress(Failure):
            arguments = parse_arguments(arguments, False, [])
    if version and isinstance(arguments, dict):  # A secret is known by its parameter's real name.
        return with_real_names(arguments, version.aliases_for(state.call.takes_aliases))
    return arguments


def secrets_in(state: CallState) -> set[str]:
    """The secrets in a call's arguments and in its result."""
    return masked_arguments(state).secrets | secrets_in_result(state.result, state.resolution.version)


def secrets_in_result(result: Any, version: CompiledVersion | None) -> set[str]:
    secrets: set[str] = set()
    if version and version.returns_secrets and version.returns:
        mask(result, version.returns.outline, secrets, checked=True)
    return secrets


def stored_values(state: CallState) -> StoredValues:
    return _masked_values(state) if state.may_store_values else _without_values(state)


def _recorded_failure(state: CallState) -> Failure | None:
    failure, unredacted = state.failure, state.outcome.unredacted_failure
    return unredacted if failure and unredacted and unredacted.code == failure.code else failure


def _error_of(state: CallState) -> dict[str, Any] | None:
    """The outcome of a refused dry run is its error's code, so only this mark tells it from a real call."""
    failure = _recorded_failure(state)
    if failure is None:
        return None
    error = failure.document() | ({"dry_run": True} if state.call.dry_run else {})
    if failure.cause_fault not in (None, failure.fault):
        error["cause_fault"] = failure.cause_fault
    return error


def _without_values(state: CallState) -> StoredValues:
    """Messages are left out too, because they quote arguments."""
    error = _error_of(state)
    # These refusals of a program come before it is read, so they quote none of it.
    is_unread_program = state.program is not None and not state.privacy.is_known
    if error and not (is_unread_program and error["code"] in ("forbidden", "too_large", "conflict")):
        error |= {"message": _NOT_STORED, "details": []}
    attempts = [
        {name: value for name, value in attempt.items() if name != "message"}
        for attempt in state.run_log.attempts
    ]
    return StoredValues(error=_as_json(error), attempts=_as_json(attempts))


def _output_of(state: CallState) -> str | None:
    """What the tool printed, after a line for each rollback. Without those, a trial would read as a real change."""
    rollbacks = [
        f"Rolled back. {change['tool']} would have changed {counted_rows(change['affected'])} "
        f"in {change['connection']}.\n"
        for change in state.run_log.rolled_back
    ]
    return "".join([*rollbacks, *state.run_log.output]) or None


def _masked_values(state: CallState) -> StoredValues:
    outcome, version, repairs = state.outcome, state.resolution.version, state.arguments.repairs
    arguments, secrets = masked_arguments(state)
    error = _error_of(state)
    failure = _recorded_failure(state)
    traceback = failure.traceback if failure else None
    output = _output_of(state)
    attempts, exchanges = state.run_log.attempts, state.run_log.exchanges
    has_result = not (outcome.failure or outcome.replay)
    result = outcome.result if outcome.unredacted_result is None else outcome.unredacted_result
    result_text = outcome.result_text if has_result else "null"

    if version and version.returns_secrets:
        if has_result and version.returns:
            result = mask(result, version.returns.outline, secrets, checked=True)
            result_text = jsontext.dumps(result)
        if outcome.failure:
            exchanges = []  # They may hold the secret, and without a result nobody knows what it is.
    if secrets:
        scrubber = Scrubber(secrets, finds_cut_secrets=True)
        output = output and scrubber.text(output)
        traceback = traceback and scrubber.text(traceback)
        if error:
            error |= {
                "message": scrubber.value(error["message"]),
                "details": scrubber.value(error["details"]),
            }
        attempts = [
            attempt | {"message": scrubber.text(attempt["message"])} if "message" in attempt else attempt
            for attempt in attempts
        ]
        if has_result:
            result = scrubber.value(result)
            result_text = jsontext.dumps(result)
        exchanges = scrubber.value(exchanges)
        repairs = [repair | {"path": scrubber.value(repair["path"])} for repair in repairs]

    redactor = None
    if trail := state.privacy.trail:
        redactor = trail.redactor()
        arguments = redactor.related(_without_file_data(arguments))
        redactor.look_for_repeats()
        if has_result:
            own = state.privacy.redaction
            is_redacted = bool(own and not own.is_exempt and outcome.unredacted_result is None)
            redacted = recorded_result(state, redactor, result, is_redacted=is_redacted)
            if redacted is not outcome.result:
                result_text = jsontext.dumps(redacted)
        if exchanges:
            exchanges = recorded_exchanges(
                trail, redactor, _without_file_data(exchanges), failed=bool(failure)
            )
        output = output and redactor.related(output)
        traceback = traceback and redactor.message(traceback)
        error = error and redact_error(redactor, error)
        attempts = [
            attempt | {"message": redactor.message(attempt["message"])} if "message" in attempt else attempt
            for attempt in attempts
        ]
        repairs = repairs and redact_details(redactor, repairs)

    if error:
        error["message"] = _truncated_text(error["message"])
        error["details"] = _truncated_list(error["details"], "message")
    arguments_text = _json_without_file_data(arguments)
    if not state.program:  # A program's code has its own limit, and an auditor needs all of it.
        arguments_text = _truncated_json(arguments_text)
    # Refused arguments may be nested so deeply that a reader would take the record for damaged.
    if not state.arguments.are_valid and isinstance(parse_log_json(arguments_text), Unreadable):
        arguments_text = _TOO_DEEP
    return StoredValues(
        error=_as_json(error),
        attempts=_as_json(attempts),
        arguments=arguments_text,
        repairs=_as_json(_truncated_list(repairs, "repair")) if repairs else "[]",
        result=_truncated_json(result_text),
        exchanges=_truncated_json(_json_without_file_data(exchanges)) if exchanges else "[]",
        output=_as_json(output and _truncated_text(output)),
        traceback=_as_json(traceback and _truncated_text(traceback)),
        attachments=_stored_attachments(outcome.attachments, secrets, redactor)
        if has_result and outcome.attachments
        else None,
    )


def _stored_attachments(attachments: Attachments, secrets: set[str], redactor: Redactor | None) -> str:
    """The files' summaries, under `files`, and a RichResult's blocks, under `content`."""
    scrubber = Scrubber(secrets, finds_cut_secrets=True)
    files = [file.summary() | {"name": scrubber.value(file.name)} for file in attachments.files]
    content = scrubber.value(attachments.content)
    if redactor:
        files = [recorded_summary(redactor, summary) for summary in files]
        content = content and [redact_block(redactor, block) for block in content]
    stored: dict[str, Any] = {"files": files}
    if content is not None:
        stored["content"] = jsontext.loads(_truncated_json(_as_json(content)))
    return _as_json(stored)


def _without_file_data(value: Any) -> Any:
    """A file must be summarized before it is redacted, since a pattern may match in its base64."""
    if (
        isinstance(value, dict)
        and "media_type" not in value
        and _SCALARS.issuperset(map(type, value.values()))
    ):
        return value
    has_files = '"media_type":' in _as_json(value)
    return jsontext.loads(_json_without_file_data(value)) if has_files else value


def _json_without_file_data(value: Any) -> str:
    """A file that was passed as an argument is summarized, like one in a result."""
    text = _as_json(value)
    if '"media_type":' not in text:
        return text
    try:
        return _as_json(summarized(value))
    except RecursionError:
        return _TOO_DEEP


def storable(value: Any) -> Any:
    """The value itself if it is valid JSON, and otherwise a string that shows it."""
    return jsontext.loads(_as_json(value))


def _as_json(value: Any) -> str:
    """JSON text for any value, even one that was refused for not being JSON."""
    if value is None:
        return "null"
    try:
        text = jsontext.dumps(value)
        if not text.isascii():
            text.encode()
    except RecursionError:
        return _TOO_DEEP
    except ValueError:  # The value holds NaN, or half of a surrogate pair.
        return jsontext.dumps(json.dumps(value, default=str))
    return text


def _truncated_json(text: str) -> str:
    """JSON that is too long is replaced by an object with its size, its hash and its beginning."""
    encoded = text.encode()
    if len(encoded) <= config.audit_value_bytes:
        return text
    beginning = encoded[: config.audit_value_bytes // 2].decode(errors="ignore")
    digest = hashlib.sha256(encoded).hexdigest()
    return jsontext.dumps({"truncated": True, "bytes": len(encoded), "sha256": digest, "preview": beginning})


def _truncated_list(entries: list[Detail], text_field: str) -> list[Detail]:
    """A list of details or repairs that is too long is cut, and ends with an entry that says so."""
    size = 0
    for count, entry in enumerate(entries):
        size += len(_as_json(entry).encode())
        if size > config.audit_value_bytes:
            return [*entries[:count], {"path": "", text_field: f"[cut: {len(entries) - count:,} more]"}]
    return entries


def _truncated_text(text: str) -> str:
    """Text that is too long is cut, and ends with its size and its hash."""
    kept = printable(text, config.audit_value_bytes)
    if len(text) <= config.audit_value_bytes:
        return kept
    encoded = text.encode("utf-8", "backslashreplace")
    return f"{kept}\n[cut: {len(encoded):,} bytes, sha256 {hashlib.sha256(encoded).hexdigest()}]"
