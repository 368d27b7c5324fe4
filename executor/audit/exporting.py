"""Exports an audit log as JSON Lines or CSV, oldest record first, in constant memory."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.db.models import Model, QuerySet
from django.utils import timezone

from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import CallRecord

FORMATS = {"jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}
_BATCH_SIZE = 500
_KEYS_PER_QUERY = 100_000
# A spreadsheet would run text that matches this as a formula, or round it as a number.
_NOT_PLAIN_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|[0-9]{16,}$")
# A spreadsheet would show these as other text, since it takes them for a number, a date, a time or a truth value.
_CHANGED_BY_SPREADSHEETS = re.compile(
    r"(?![1-9][0-9]{0,10}$|0$)\s*(?:[0-9.,]+(?:e[+-]?[0-9]+|%)?|[0-9]{1,4}(?:[-/:][0-9]{1,4}){1,2}|true|false)\s*$",
    re.IGNORECASE,
)
_JSON_FIELDS = ("arguments", "result", "before", "after")
# Some calls have these fields and others do not, or not for this reader. A new one goes last, so that no column moves.
_OPTIONAL_CALL_FIELDS = (
    "exchanges",
    "output",
    "traceback",
    "earlier_outcomes",
    "unreadable",
    "attachments",
    "content",
    "client",
    "build",
    "rules",
)


def _csv_cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    is_text = isinstance(value, str) and name not in _JSON_FIELDS
    text = value if is_text else jsontext.dumps(value)
    needs_mark = _NOT_PLAIN_TEXT.match(text) or (is_text and _CHANGED_BY_SPREADSHEETS.match(text))
    return f"'{text}" if needs_mark else text


def _csv_lines(rows: Iterable[Iterable[str]]) -> str:
    lines = io.StringIO()
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(rows)
    return lines.getvalue()


def _csv_columns(model: type[Model], to_document: Callable[[Any], dict[str, Any]]) -> list[str]:
    """They are taken from a blank record, so that an export without rows has its header too."""
    is_call = model is CallRecord
    optional = _OPTIONAL_CALL_FIELDS if is_call else ("unreadable",)
    blank = CallRecord(started_at=timezone.now()) if is_call else model()
    return [*(name for name in to_document(blank) if name not in optional), *optional]


def _in_batches(rows: QuerySet[Any]) -> Iterator[list[Any]]:
    """Yield the rows in order. The filter runs once for many batches, because each run may sort all its matches."""
    unfiltered = rows.model.objects.order_by("pk")
    if rows.model is CallRecord:
        unfiltered = unfiltered.prefetch_related("subject__owner")
    matching_keys = rows.order_by("pk").values_list("pk", flat=True)
    last_key = -1
    while keys := list(matching_keys.filter(pk__gt=last_key)[:_KEYS_PER_QUERY]):
        last_key = keys[-1]
        for start in range(0, len(keys), _BATCH_SIZE):
            if batch := list(unfiltered.filter(pk__in=keys[start : start + _BATCH_SIZE])):
                yield batch
    release_connection()


def export(
    rows: QuerySet[Any],
    to_document: Callable[[Any], dict[str, Any]],
    file_format: str,
    progress: Callable[[int], None] = lambda count: None,
) -> Iterator[str]:
    """Yield the file in chunks of whole lines. No database connection is held between chunks."""
    count = 0
    columns = _csv_columns(rows.model, to_document)
    if file_format == "csv":
        yield "\ufeff" + _csv_lines(
            [columns]
        )  # Without a byte order mark, Excel does not read the file as UTF-8.
    for batch in _in_batches(rows):
        documents = [to_document(row) for row in batch]
        release_connection()
        if file_format == "jsonl":
            yield "".join(jsontext.dumps(document) + "\n" for document in documents)
        else:
            yield _csv_lines(
                [_csv_cell(name, document.get(name)) for name in columns] for document in documents
            )
        count += len(batch)
        progress(count)
