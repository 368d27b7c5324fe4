"""Exports an audit log as JSON Lines or CSV, oldest record first, in constant memory."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Any

from django.db.models import QuerySet

from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.models import CallRecord

FORMATS = {"jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}
_BATCH_SIZE = 500
_KEYS_PER_QUERY = 100_000
# A spreadsheet would run text that matches this as a formula, or round it as a number.
_NOT_PLAIN_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|[0-9]{16,}$")
_JSON_FIELDS = ("arguments", "result", "before", "after")
# Some calls have these fields and others do not, or not for this reader, so the first record may lack them.
_OPTIONAL_CALL_FIELDS = ("exchanges", "output", "traceback", "earlier_outcomes")


def _csv_cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) and name not in _JSON_FIELDS else jsontext.dumps(value)
    return "'" + text if _NOT_PLAIN_TEXT.match(text) else text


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
    columns: list[str] = []
    for batch in _in_batches(rows):
        documents = [to_document(row) for row in batch]
        release_connection()
        if file_format == "jsonl":
            yield "".join(jsontext.dumps(document) + "\n" for document in documents)
        else:
            chunk = io.StringIO()
            writer = csv.writer(chunk, quoting=csv.QUOTE_ALL)
            if not columns:
                optional: tuple[str, ...] = _OPTIONAL_CALL_FIELDS if rows.model is CallRecord else ()
                optional += ("unreadable",)
                columns = [*(name for name in documents[0] if name not in optional), *optional]
                chunk.write("\ufeff")  # Without a byte order mark, Excel does not read the file as UTF-8.
                writer.writerow(columns)
            writer.writerows(
                [_csv_cell(name, document.get(name)) for name in columns] for document in documents
            )
            yield chunk.getvalue()
        count += len(batch)
        progress(count)
