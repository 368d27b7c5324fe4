"""Tools as they are declared to a model. Each version is read once, and kept when the catalog is replaced."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from executor.catalog.lookup import Catalog
from registry.definitions import Definition, Schema
from registry.identity import Identity
from registry.models import Tool, ToolVersion

Form = TypeVar("Form")

_MAX_KEPT = 50_000
_VERSIONS_PER_QUERY = 500


@dataclass(eq=False)
class ToolDeclaration:
    name: str
    definition: Definition
    _forms: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def description(self) -> str:
        return self.definition.description

    @property
    def parameters(self) -> Schema:
        return self.definition.public_parameters

    def form(self, key: Hashable, make: Callable[["ToolDeclaration"], Form]) -> Form:
        """This tool in the form that one protocol wants. `make` is called only once for each key."""
        if key not in self._forms:
            self._forms[key] = make(self)
        form: Form = self._forms[key]
        return form


_by_version_id: dict[int, ToolDeclaration] = {}


def declarations_for(catalog: Catalog, identity: Identity) -> dict[str, ToolDeclaration]:
    """The tools that the identity may call, in order of name."""
    return catalog.remember(("declarations", identity.visibility), lambda: _load(identity))


def _load(identity: Identity) -> dict[str, ToolDeclaration]:
    version_ids = dict(sorted(Tool.objects.callable_by(identity).values_list("name", "published_id")))
    if len(_by_version_id) > _MAX_KEPT:
        _by_version_id.clear()
    # This is a copy, because another thread may clear the shared one meanwhile.
    loaded = {pk: declaration for pk in version_ids.values() if (declaration := _by_version_id.get(pk))}
    missing = iter(set(version_ids.values()) - loaded.keys())
    while ids := list(itertools.islice(missing, _VERSIONS_PER_QUERY)):
        rows = ToolVersion.objects.filter(pk__in=ids).values_list("pk", "tool__name", "written", "derived")
        for pk, name, written, derived in rows:
            # No model sees the code or the tests, and they would take most of the memory.
            definition = Definition.from_document(written | derived | {"spec": {}, "tests": []})
            loaded[pk] = _by_version_id.setdefault(pk, ToolDeclaration(name, definition))
    return {name: loaded[pk] for name, pk in version_ids.items()}
