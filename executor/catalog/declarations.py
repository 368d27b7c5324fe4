"""Tools as they are declared to a model. Each version is read once, and kept when the catalog is replaced."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from executor.catalog.lookup import Catalog
from registry.definitions import Definition, Schema
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.redaction import RedactionPolicy

Form = TypeVar("Form")

_MAX_KEPT = 50_000
_VERSIONS_PER_QUERY = 500


@dataclass(eq=False)
class ToolDeclaration:
    name: str
    definition: Definition
    redact: RedactionPolicy | None = None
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


class _Content(NamedTuple):
    """All that a declaration depends on. A version's id would not do, since it can come again after a restore."""

    name: str
    digest: str
    redact: RedactionPolicy | None


_by_content: dict[_Content, ToolDeclaration] = {}


def declarations_for(catalog: Catalog, identity: Identity) -> dict[str, ToolDeclaration]:
    """The tools that the identity may call, in order of name."""
    return catalog.remember(("declarations", identity.visibility), lambda: _load(identity))


def _load(identity: Identity) -> dict[str, ToolDeclaration]:
    published = Tool.objects.callable_by(identity).values_list(
        "name", "published__digest", "published_id", "redact"
    )
    if len(_by_content) > _MAX_KEPT:
        _by_content.clear()
    declarations = {}
    missing_ids = []
    policies = {}
    for name, digest, version_id, redact in published:
        policies[name] = RedactionPolicy.from_document(redact)
        if declaration := _by_content.get(_Content(name, digest, policies[name])):
            declarations[name] = declaration
        else:
            missing_ids.append(version_id)
    for start in range(0, len(missing_ids), _VERSIONS_PER_QUERY):
        versions = ToolVersion.objects.filter(pk__in=missing_ids[start : start + _VERSIONS_PER_QUERY])
        for name, digest, written, derived in versions.values_list(
            "tool__name", "digest", "written", "derived"
        ):
            # No model sees the code or the tests, and they would take most of the memory.
            definition = Definition.from_document(written | derived | {"spec": {}, "tests": []})
            declarations[name] = _by_content.setdefault(
                _Content(name, digest, policies[name]), ToolDeclaration(name, definition, policies[name])
            )
    return dict(sorted(declarations.items()))
