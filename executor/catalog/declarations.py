"""Tools as a model is offered them. Each version is read once, and outlasts generations."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from executor.catalog.lookup import Catalog
from registry.definitions import Definition
from registry.identity import Identity
from registry.models import Tool, ToolVersion

Form = TypeVar("Form")

_MOST_KEPT = 50_000


@dataclass(eq=False)
class ToolDeclaration:
    name: str
    definition: Definition
    parameters: dict[str, Any] = field(init=False)
    _forms: dict[Hashable, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parameters = self.definition.public_parameters

    @property
    def description(self) -> str:
        return str(self.definition.description)

    def form(self, key: Hashable, make: Callable[["ToolDeclaration"], Form]) -> Form:
        """This tool as one protocol wants it, worked out once."""
        if key not in self._forms:
            self._forms[key] = make(self)
        found: Form = self._forms[key]
        return found


_by_version: dict[int, ToolDeclaration] = {}


def declarations_for(catalog: Catalog, identity: Identity) -> dict[str, ToolDeclaration]:
    """What the identity may call, in order of name."""
    return catalog.remember(("offers", identity.admin, identity.roles), lambda: _load(identity))


def _load(identity: Identity) -> dict[str, ToolDeclaration]:
    published = dict(sorted(Tool.objects.callable_by(identity).values_list("name", "published_id")))
    if len(_by_version) > _MOST_KEPT:
        _by_version.clear()
    known = {number: offer for number in published.values() if (offer := _by_version.get(number))}
    missing = iter(set(published.values()) - known.keys())
    while some := list(itertools.islice(missing, 500)):
        rows = ToolVersion.objects.filter(pk__in=some).values_list("pk", "tool__name", "written", "derived")
        for number, name, written, derived in rows:
            known[number] = _by_version.setdefault(
                number,
                ToolDeclaration(
                    name, Definition.from_document(written | derived | {"spec": {}, "tests": []})
                ),
            )
    return {name: known[number] for name, number in published.items()}
