"""Stand-in names for parameters that a model provider would refuse."""

import re
from typing import Any

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def identifier_for(name: str, taken: Any) -> str:
    stem = (
        name
        if IDENTIFIER.fullmatch(name)
        else re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:58] or "value"
    )
    stem = f"_{stem}" if stem[0].isdigit() else stem
    number, alias = 1, stem
    while alias in taken:
        number += 1
        alias = f"{stem[:58]}_{number}"
    return alias


def aliases_of(names: list[str]) -> dict[str, str]:
    """From each name that is no identifier to its stand-in."""
    taken, aliases = set(names), {}
    for name in dict.fromkeys(names):
        if not IDENTIFIER.fullmatch(name):
            aliases[name] = identifier_for(name, taken)
            taken.add(aliases[name])
    return aliases
