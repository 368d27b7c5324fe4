"""Redacts a tool's result with all that travels beside it, or its failure."""

from typing import Any

from executor.core.errors import Detail, Failure
from executor.redaction.chunks import redact_chunks
from executor.redaction.redactor import REDACTED, Redactor
from executor.sdk.attachments import Attachments, detach, reattach
from executor.sdk.files import File

_LINK_TEXTS = ("uri", "name", "title", "description")


def redact_result(
    redactor: Redactor, result: Any, attachments: Attachments | None, *, is_chunks: bool
) -> tuple[Any, Attachments | None]:
    if attachments is None and not is_chunks:
        return redactor.result(result), None
    value = reattach(result, attachments)
    value = (
        redact_chunks(redactor, value) if is_chunks and isinstance(value, list) else redactor.result(value)
    )
    if attachments is None:
        return value, None
    value, kept = detach(value)
    kept.is_structured = attachments.is_structured
    if attachments.content is not None:
        files = attachments.files
        in_value = {_at(result, path)["attachment"] for path in attachments.paths}
        kept.content = []
        for block in attachments.content:
            if block["type"] != "attachment":
                redactor.look_for_repeats()  # A block often says in prose what the value holds.
                kept.content.append(redact_block(redactor, block))
            elif (file := files[block["attachment"]]) in redactor.removed_files:
                kept.content.append({"type": "text", "text": REDACTED})
            else:
                redacted = _redacted_file(redactor, file, is_in_value=block["attachment"] in in_value)
                kept.content.append(block | {"attachment": kept.index_of(redacted)})
    return value, kept if kept.indexes or kept.content is not None else None


def _at(value: Any, path: list[str | int]) -> Any:
    for step in path:
        value = value[step]
    return value


def _redacted_file(redactor: Redactor, file: File, *, is_in_value: bool) -> File:
    """A file that is also in the value must come out the same as there, so that it travels once."""
    if is_in_value:
        return Redactor(redactor.policy).file(file)
    redactor.look_for_repeats()
    return redactor.file(file)


def redact_block(redactor: Redactor, block: dict[str, Any]) -> dict[str, Any]:
    """One block of a RichResult's content. The names of its fields are Toolcrib's own."""
    return block | {name: redactor.related(block[name]) for name in ("text", *_LINK_TEXTS) if name in block}


def redact_details(redactor: Redactor, details: list[Detail]) -> list[Detail]:
    return [
        {name: redactor.message(part) if isinstance(part, str) else part for name, part in detail.items()}
        for detail in details
    ]


def redact_error(redactor: Redactor, error: dict[str, Any]) -> dict[str, Any]:
    """The error object of a reply or a record."""
    return error | {
        "message": redactor.message(error["message"]),
        **({"details": redact_details(redactor, error["details"])} if "details" in error else {}),
    }


def redact_failure(redactor: Redactor, failure: Failure) -> Failure:
    redacted = failure.copy()
    redacted.message = redactor.message(failure.message)
    redacted.details = redact_details(redactor, failure.details)
    redacted.traceback = failure.traceback and redactor.message(failure.traceback)
    return redacted
