"""A log as JSON Lines or CSV, oldest first, in constant memory."""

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
_AT_A_TIME = 500
# A spreadsheet would take these for a formula, or round them.
_NOT_PLAIN_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|[0-9]{16,}$")
_JSON_FIELDS = ("arguments", "result", "before", "after")


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) and name not in _JSON_FIELDS else jsontext.dumps(value)
    return "'" + text if _NOT_PLAIN_TEXT.match(text) else text


def _in_pieces(rows: QuerySet[Any]) -> Iterator[list[Any]]:
    """The filter runs only once for many pieces, because the database may sort all that it matches."""
    whole, position = rows.model.objects.order_by("pk"), -1
    whole = whole.prefetch_related("subject__owner") if rows.model is CallRecord else whole
    while keys := list(
        rows.filter(pk__gt=position).order_by("pk").values_list("pk", flat=True)[: 200 * _AT_A_TIME]
    ):
        position = keys[-1]
        for start in range(0, len(keys), _AT_A_TIME):
            if some := list(whole.filter(pk__in=keys[start : start + _AT_A_TIME])):
                yield some
    release_connection()


def export(
    rows: QuerySet[Any],
    present: Callable[[Any], dict[str, Any]],
    form: str,
    progress: Callable[[int], None] = lambda count: None,
) -> Iterator[str]:
    """In pieces of whole lines. No connection is held between them."""
    count, columns = 0, list[str]()
    for some in _in_pieces(rows):
        documents = [present(row) for row in some]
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
