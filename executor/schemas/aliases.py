"""Aliases for parameters whose own names a model provider would refuse."""

import re
from collections.abc import Container
from typing import Any

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_MAX_STEM_LENGTH = 58  # This leaves room for a number within the 64 characters.


def identifier_for(name: str, taken: Container[str]) -> str:
    """Return an identifier that resembles the name, numbered if need be so that it is not in `taken`."""
    stem = name
    if not IDENTIFIER.fullmatch(name):
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:_MAX_STEM_LENGTH] or "value"
    if stem[0].isdigit():
        stem = f"_{stem}"
    alias = stem
    number = 1
    while alias in taken:
        number += 1
        alias = f"{stem[:_MAX_STEM_LENGTH]}_{number}"
    return alias


def with_real_names(arguments: dict[str, Any], names_by_alias: dict[str, str]) -> dict[str, Any]:
    """Of two names for one parameter, only the later is kept."""
    return {names_by_alias.get(name, name): value for name, value in arguments.items()}


def aliases_of(names: list[str]) -> dict[str, str]:
    """Map each name that is not an identifier to its alias."""
    taken = set(names)
    aliases = {}
    for name in dict.fromkeys(names):
        if not IDENTIFIER.fullmatch(name):
            aliases[name] = identifier_for(name, taken)
            taken.add(aliases[name])
    return aliases
