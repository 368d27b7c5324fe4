"""How far a running tool says that it has come. Unlike a chunk, this is no part of its result."""

import math
from typing import Any, NamedTuple


class Progress(NamedTuple):
    progress: float
    total: float | None = None
    message: str | None = None

    @classmethod
    def of(cls, progress: float, total: float | None, message: str | None) -> "Progress":
        """Leaves out the numbers that JSON cannot hold."""
        has_total = total is not None and math.isfinite(total)
        return cls(progress if math.isfinite(progress) else 0, total if has_total else None, message)

    def document(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}
