"""A log as JSON Lines or CSV, oldest first, in constant memory."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Any

from django.db.models import QuerySet

from executor.lanes import release_connection
from registry import jsontext

FORMATS = {"jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}
_AT_A_TIME = 500
# A spreadsheet would take these for a formula, or round them.
_NOT_PLAIN_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|[0-9]{16,}$")
_JSON_FIELDS = ("arguments", "result", "before", "after")


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) and name not in _JSON_FIELDS else jsontext.dumps(value)
    return "'" + text if _NOT_PLAIN_TEXT.match(text) else text


def export(
    rows: QuerySet[Any],
    present: Callable[[Any], dict[str, Any]],
    form: str,
    progress: Callable[[int], None] = lambda count: None,
) -> Iterator[str]:
    """In pieces of whole lines. No connection is held between them."""
    position, count, columns = -1, 0, list[str]()
    while some := list(rows.filter(pk__gt=position).order_by("pk")[:_AT_A_TIME]):
        documents, position = [present(row) for row in some], some[-1].pk
        release_connection()
        if form == "jsonl":
            yield "".join(jsontext.dumps(document) + "\n" for document in documents)
        else:
            piece = io.StringIO()
            writer = csv.writer(piece, quoting=csv.QUOTE_ALL)
            if not columns:
                internals = ("exchanges", "output", "traceback") if "door" in documents[0] else ()
                columns = list(dict.fromkeys([*documents[0], *internals]))
                piece.write("\ufeff")  # Without it Excel does not read UTF-8.
                writer.writerow(columns)
            writer.writerows([_cell(name, document.get(name)) for name in columns] for document in documents)
            yield piece.getvalue()
        progress(count := count + len(some))
