"""Turns the columns that a SQL tool names under `attachments` into files."""

import base64
from typing import Any

from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.sdk.files import File, is_media_type, safe_name

_COLUMN = {"type": "string", "minLength": 1}
SCHEMA = {
    "type": "object",
    "description": "The columns that hold files, each with the columns that hold its name and its type.",
    "additionalProperties": {
        "type": "object",
        "properties": {"name_from": _COLUMN, "media_type_from": _COLUMN},
        "additionalProperties": False,
    },
}


def with_files(
    connection: OpenConnection, row: dict[str, Any], columns: dict[str, dict[str, str]], deadline: Deadline
) -> dict[str, Any]:
    """Call this before the row is masked, since a mask would break the base64 in which a binary cell arrives."""
    files = {}
    for column, sources in columns.items():
        if missing := [name for name in (column, *sources.values()) if name not in row]:
            raise _mistake(f"The query has no column {printable(missing[0], 80)}, which `attachments` names.")
        if row[column] is None:
            continue
        described = {key: connection.scrubbed(row[source], deadline) for key, source in sources.items()}
        name, media_type = described.get("name_from"), described.get("media_type_from")
        files[column] = File(
            connection.scrubbed_bytes(_bytes_in(row, column), deadline),
            None if name is None else safe_name(str(name)),
            media_type if is_media_type(media_type) else None,
        )
    return row | files


def _bytes_in(row: dict[str, Any], column: str) -> bytes:
    try:
        return base64.b64decode(row[column].replace("\r", "").replace("\n", ""), validate=True)
    except (AttributeError, ValueError):
        raise _mistake(
            f"The column {printable(column, 80)} is neither binary nor base64, so it cannot be an attachment. "
            "Cast it to a binary type in the query."
        ) from None


def _mistake(message: str) -> Failure:
    return Failure("tool_error", message, started=True)
