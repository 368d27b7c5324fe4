"""Imports the operations of an OpenAPI document as HTTP tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from administration.import_export.openapi.document import Document, Entry
from administration.import_export.openapi.operations import convert
from administration.import_export.openapi.references import UnsupportedOperation
from administration.import_export.openapi.security import OAuthProposal, propose_oauth
from administration.import_export.tool_importer import Candidate, ImportedPolicy, ToolImporter
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.errors import printable
from registry.identity import Identity

# The document decides these fields of the spec. A person may have set any other, so importing again keeps it.
_IMPORTED_SPEC_FIELDS = ("connection", "method", "path", "body", "arguments", "imported")
# These change the shape of the result, on which the callers of an existing tool rely.
_FIRST_IMPORT_FIELDS = ("reply_headers", "reply")


@dataclass(kw_only=True)
class Operation(Candidate):
    """Its label is its method and path. Its identifier is its operationId, or else its label."""

    entry: Entry

    def stem(self, prefix: str) -> str:
        return super().stem(prefix).lower() if self.identifier == self.label else super().stem(prefix)

    @property
    def tags(self) -> list[str]:
        tags = self.entry.operation.get("tags")
        return [str(tag) for tag in tags] if isinstance(tags, list) else []


class OpenApiImporter(ToolImporter[Operation]):
    connection_kind = HttpConnectionKind.name
    identifier_field = "imported"

    def __init__(
        self,
        actor: Identity,
        document: dict[str, Any],
        connection_name: str,
        prefix: str = "",
        policy: ImportedPolicy | None = None,
    ) -> None:
        super().__init__(actor, connection_name, prefix, policy)
        self.document = Document(document, self.connection.shown["url"])
        self.candidates = [_operation(entry) for entry in self.document.entries()]
        _make_identifiers_unique(self.candidates)
        self.assign_names()

    def oauth_proposal(self, operations: Sequence[Operation]) -> OAuthProposal | None:
        """Return the OAuth settings that these operations need and the connection lacks."""
        return propose_oauth(self.document, (each.entry for each in operations), self.connection.document())

    def define(self, operation: Operation, earlier: dict[str, Any] | None) -> None:
        try:
            definition, notes = convert(self.document, operation.entry)
        except UnsupportedOperation as reason:
            operation.problem = printable(str(reason), 500)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            operation.problem = printable(
                f"It is not valid OpenAPI. Check it with an OpenAPI validator ({type(error).__name__}: {error}).",
                500,
            )
        else:
            spec = {
                "connection": self.connection.name,
                **definition["spec"],
                "imported": operation.identifier,
            }
            operation.definition = _keeping_edits(definition | {"spec": spec}, earlier)
            operation.notes = [printable(note, 500) for note in notes]


def _operation(entry: Entry) -> Operation:
    route = f"{entry.method} {entry.path}".lstrip()
    identifier = str(entry.operation.get("operationId") or route)
    return Operation(
        entry=entry,
        label=route,
        identifier=identifier,
        problem=entry.problem and printable(entry.problem, 500),
    )


def _make_identifiers_unique(operations: list[Operation]) -> None:
    seen: set[str] = set()
    for operation in operations:
        if operation.identifier in seen:
            operation.identifier += f" ({operation.label})"
        seen.add(operation.identifier)


def _keeping_edits(definition: dict[str, Any], written: dict[str, Any] | None) -> dict[str, Any]:
    """Lay an imported definition over the existing tool's.

    The document decides the request and its description. Caching, timeouts, tests and the like stay.
    """
    if written is None:
        return definition
    preserved = {name: value for name, value in written["spec"].items() if name not in _IMPORTED_SPEC_FIELDS}
    spec = {name: value for name, value in definition["spec"].items() if name not in _FIRST_IMPORT_FIELDS}
    spec |= preserved
    if "query" in definition["spec"]:  # The document has this as a part of the path.
        spec["query"] = spec["query"] | definition["spec"]["query"]
    if "headers" in definition["spec"]:
        spec["headers"] = definition["spec"]["headers"] | spec["headers"]
    return dict(written | definition | {"spec": spec})
