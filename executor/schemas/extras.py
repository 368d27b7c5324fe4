"""Drops the arguments that some clients add to every call, whatever the tool."""

from collections.abc import Iterable
from typing import Any

from executor.core.errors import Detail
from executor.schemas.outline import Outline


def drop_extras(values: dict[str, Any], names: Iterable[str], outline: Outline) -> list[Detail]:
    """Removes each of these names that the schema does not declare, and returns a note for each."""
    dropped = [name for name in names if name in values and not outline.declares(name)]
    for name in dropped:
        del values[name]
    return [{"path": name, "repair": "Dropped an argument that the toolset ignores."} for name in dropped]
