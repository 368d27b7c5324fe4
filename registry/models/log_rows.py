"""Loads a row of the audit log whatever it holds, so that one damaged row does not break a page or an export."""

import math
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, Self

from django.db import models

from registry import jsontext
from registry.fields import Unreadable

_MAX_SHOWN_CHARACTERS = 1000


class Column(NamedTuple):
    """What readers rely on a column to hold, and what they get in place of anything else."""

    accepts: Callable[[Any], bool]
    placeholder: Any = None


class LogRow(models.Model):
    """A column that cannot be read gets its placeholder, and its stored text goes into `unreadable`."""

    columns: ClassVar[dict[str, Column]]
    unreadable: dict[str, str] = {}

    class Meta:
        abstract = True

    @classmethod
    def from_db(
        cls, db: str | None, field_names: Collection[str], values: Collection[Any], **options: Any
    ) -> Self:
        row = super().from_db(db, field_names, values, **options)
        for name, value in zip(field_names, values, strict=True):
            column = cls.columns.get(name)
            if column and (isinstance(value, Unreadable) or not column.accepts(value)):
                setattr(row, name, column.placeholder)
                row.unreadable = row.unreadable | {name: _as_shown(value)}
        return row

    def noting_unreadable(self, document: dict[str, Any]) -> dict[str, Any]:
        """Add `unreadable` to a document if any field in it is. A field that its reader may not see stays hidden."""
        unreadable = {name: text for name, text in self.unreadable.items() if name in document}
        return document | {"unreadable": unreadable} if unreadable else document


def _as_shown(value: Any) -> str:
    if isinstance(value, Unreadable):
        value = value.stored
    text = jsontext.dumps(value) if isinstance(value, dict | list) else str(value)
    return text[:_MAX_SHOWN_CHARACTERS].encode("utf-8", "backslashreplace").decode()


def is_text(value: Any) -> bool:
    """Bytes that are not UTF-8 are read as lone surrogates, which no page could be encoded with."""
    return isinstance(value, str) and (value.isascii() or value.encode("utf-8", "replace").decode() == value)


def is_id(value: Any) -> bool:
    """Return whether this is empty, or can be one part of a page's address."""
    return is_text(value) and "/" not in value


def is_duration(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf


def is_list_of_objects(value: Any, accepts: Callable[[dict[str, Any]], bool]) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and accepts(item) for item in value)


ANY_JSON = Column(lambda value: True)
OPTIONAL_OBJECT = Column(lambda value: isinstance(value, dict | None))
OPTIONAL_TEXT = Column(lambda value: isinstance(value, str | None))
TEXT = Column(is_text, "unreadable")
OPTIONAL_ID = Column(is_id, "")
TIME = Column(lambda value: isinstance(value, datetime), datetime.fromtimestamp(0, UTC))
