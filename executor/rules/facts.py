"""What the variables of a rule are made from."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from executor.schemas.outline import Outline


@dataclass(slots=True)
class Facts:
    arguments: dict[str, Any]
    outline: Outline
    code_defaults: dict[str, Any]
    caller: str
    roles: Collection[str]
    user_id: str | None
    load_recent_tags: Callable[[], list[str]]  # This is called at most once, and only if a rule uses them.
    now: datetime | None = None  # This is set only for a call in the past.
    recent_tags: list[str] | None = None
    unknown: frozenset[str] = frozenset()  # A real call has every variable, but a report may lack these.

    def tags(self) -> list[str]:
        if self.recent_tags is None:
            self.recent_tags = self.load_recent_tags()
        return self.recent_tags
