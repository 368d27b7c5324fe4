"""Follows the references within one OpenAPI document."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import unquote

_MAX_CHAIN = 32


class UnsupportedOperation(ValueError):
    """An operation cannot become a tool. The message says why, and what a person can do about it."""


class References:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document

    def look_up(self, reference: Any) -> Any:
        """Return the part of the document that a reference such as "#/components/schemas/Pet" points to."""
        base, _, fragment = str(reference).partition("#")
        if base and base not in self._named:
            raise UnsupportedOperation(
                f"It refers to another file ({reference}). Bundle the document into one first."
            )
        try:
            if fragment and not fragment.startswith("/"):
                return self._named[f"#{fragment}"]
            target: Any = self._named[base] if base else self.document
            for step in unquote(fragment).split("/")[1:]:
                key = int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
                target = target[key]
        except (LookupError, TypeError, ValueError):
            raise UnsupportedOperation(
                f"It refers to {reference}, which the document does not have. Add it, or correct the $ref."
            ) from None
        return target

    def resolved(self, part: Any) -> Any:
        """Follow a chain of $ref to its end. Fields beside a $ref win over those of its target."""
        for _ in range(_MAX_CHAIN):
            if not (isinstance(part, dict) and "$ref" in part):
                return part
            target = self.look_up(part["$ref"])
            siblings = {key: item for key, item in part.items() if key != "$ref"}
            part = target | siblings if isinstance(target, dict) and siblings else target
        raise UnsupportedOperation("Its references go round in a circle. Correct one $ref.")

    @cached_property
    def _named(self) -> dict[str, Any]:
        """The schemas that have an `$id`, and, after a #, those that have an anchor."""
        named: dict[str, Any] = {}
        pending: list[Any] = [self.document]
        while pending:
            part = pending.pop()
            if isinstance(part, list):
                pending += part
            elif isinstance(part, dict):
                pending += part.values()
                for keyword, prefix in (("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                    if isinstance(part.get(keyword), str):
                        named[prefix + part[keyword]] = part
        return named


def name_in(reference: str) -> str:
    """Return the last step of a reference: "Pet" for "#/components/schemas/Pet"."""
    return re.split("[/#]", unquote(reference))[-1]
