"""Imports the operations of an OpenAPI document as HTTP tools."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from administration.actions import tools
from administration.actions.connections import find_connection
from administration.changes import Consequence, Severity, require_somewhere
from administration.impact.report import assessing
from administration.import_export.openapi.document import Document, Entry
from administration.import_export.openapi.operations import convert
from administration.import_export.openapi.references import UnsupportedOperation
from administration.import_export.openapi.security import OAuthProposal, propose_oauth
from administration.publishing.definitions import check_definition
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.errors import Failure, printable, summarize
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.names import TOOL_NAME

# The document decides these fields of the spec. A person may have set any other, so importing again keeps it.
_IMPORTED_SPEC_FIELDS = ("connection", "method", "path", "body", "arguments", "imported")
_MAX_NAME_LENGTH = 64


@dataclass
class Operation:
    """One operation of the document, and the tool that it becomes."""

    entry: Entry
    route: str  # Its method and path, such as "GET /pets".
    identifier: str  # Its operationId, or else its route.
    name: str = ""  # The name of its tool.
    definition: dict[str, Any] | None = None
    problem: str | None = None  # Why it cannot be imported.
    notes: list[str] = field(default_factory=list)  # How its tool differs from the document.
    existing: Tool | None = None  # The tool that an earlier import made from it.
    outcome: str = "found"  # Importing makes this "created", "updated", "unchanged" or "held back".
    warnings: list[str] = field(default_factory=list)  # What its tool breaks, or would break once published.

    @property
    def aliases(self) -> set[str]:
        """The names by which a person can choose this operation."""
        return {self.name, self.identifier, self.route}

    @property
    def tags(self) -> list[str]:
        tags = self.entry.operation.get("tags")
        return [str(tag) for tag in tags] if isinstance(tags, list) else []


class _HeldBack(Exception):
    """Its arguments are the warnings."""


def _hold_back(consequences: Sequence[Consequence]) -> None:
    if warnings := [each.message for each in consequences if each.severity is not Severity.NOTE]:
        raise _HeldBack(*warnings)


class Importer:
    """Names all the operations of a document, which is quick. The rest is done for one operation at a time."""

    def __init__(
        self, actor: Identity, document: dict[str, Any], connection_name: str, prefix: str = ""
    ) -> None:
        require_somewhere(actor, "edit_tools", "Importing tools")
        connection = find_connection(actor, connection_name)
        if connection.kind != HttpConnectionKind.name:
            raise Failure(
                "invalid_input",
                f"{connection_name} is of kind {connection.kind}; importing needs an http connection.",
            )
        if prefix and not (len(prefix) <= 30 and TOOL_NAME.fullmatch(prefix)):
            raise Failure(
                "invalid_input", "The prefix must be a letter, then up to 29 letters, digits, _ or -."
            )
        self.actor = actor
        self.connection = connection
        self.connection_name = connection_name
        self.document = Document(document, connection.shown["url"])
        self.operations = [_operation(entry) for entry in self.document.entries()]
        _assign_names(actor, self.operations, connection_name, prefix)

    def oauth_proposal(self, operations: Sequence[Operation]) -> OAuthProposal | None:
        """Return the OAuth settings that these operations need and the connection lacks."""
        return propose_oauth(self.document, (each.entry for each in operations), self.connection.document())

    def preview(self, operation: Operation) -> None:
        """Set the operation's definition or its problem. Nothing is saved."""
        self._define(operation, publish=False)
        if not operation.problem:
            try:
                mistakes = check_definition(operation.name, operation.definition).mistakes
                operation.problem = summarize(mistakes) or None
            except Failure as failure:
                operation.problem = failure.message

    def save(
        self, operation: Operation, *, publish: bool, owner: str | None = None, may_break: bool = True
    ) -> None:
        """Save the operation as a tool, and set its outcome or its problem.

        Without `may_break`, a tool that would break something is held back, with its warnings.
        """
        self._define(operation, publish=publish)
        if operation.problem or not operation.definition:
            return
        document = dict(operation.definition)
        if owner and not operation.existing:
            document["owner"] = owner
        try:
            with assessing(lambda: self.actor, None if may_break else _hold_back) as impact:
                saved = tools.save_tool(self.actor, operation.name, document, draft=not publish)
        except _HeldBack as held:
            operation.outcome = "held back"
            operation.warnings = list(held.args)
            return
        except Failure as failure:
            operation.problem = failure.message
            return
        operation.warnings = impact.warnings(about=operation.name) + saved.warnings
        if saved.created:
            operation.outcome = "created"
        elif operation.existing and operation.existing.revision == saved.tool.revision:
            operation.outcome = "unchanged"
        else:
            operation.outcome = "updated"

    def _define(self, operation: Operation, *, publish: bool) -> None:
        if operation.existing and operation.existing.archived_at:
            operation.problem = f"Its tool, {operation.name}, is archived. Publish that again to update it."
        if operation.problem:
            return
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
                "connection": self.connection_name,
                **definition["spec"],
                "imported": operation.identifier,
            }
            operation.definition = _keeping_edits(definition | {"spec": spec}, operation.existing, publish)
            operation.notes = [printable(note, 500) for note in notes]


def _operation(entry: Entry) -> Operation:
    route = f"{entry.method} {entry.path}".lstrip()
    identifier = str(entry.operation.get("operationId") or route)
    return Operation(entry, route, identifier, problem=entry.problem and printable(entry.problem, 500))


def _assign_names(actor: Identity, operations: list[Operation], connection: str, prefix: str) -> None:
    """Give each operation a tool name. One that was imported before keeps the name that it got then."""
    _make_identifiers_unique(operations)
    imported = _imported_tools(actor, connection, prefix)
    taken = set(Tool.objects.values_list("name", flat=True))

    def needs_rewriting(operation: Operation) -> bool:
        return not TOOL_NAME.fullmatch(prefix + operation.identifier)

    # Identifiers that are valid names go first, so that a rewritten one cannot take their name.
    for operation in sorted(operations, key=needs_rewriting):
        operation.existing = imported.get(operation.identifier)
        if operation.existing:
            operation.name = operation.existing.name
        else:
            operation.name = _new_name(operation, connection, prefix, taken)
        taken.add(operation.name)


def _make_identifiers_unique(operations: list[Operation]) -> None:
    seen: set[str] = set()
    for operation in operations:
        if operation.identifier in seen:
            operation.identifier += f" ({operation.route})"
        seen.add(operation.identifier)


def _imported_tools(actor: Identity, connection: str, prefix: str) -> dict[str | None, Tool]:
    """Return the actor's tools on this connection and under this prefix, by the operation they came from."""
    return {
        version.written["spec"].get("imported"): version.tool
        for version in ToolVersion.objects.using_connection(connection)
        if version.pk == version.tool.latest_id
        and actor.may("edit_tools", version.tool.owner_name)
        and version.tool.name.startswith(prefix)
    }


def _new_name(operation: Operation, connection: str, prefix: str, taken: set[str]) -> str:
    """Make a valid tool name from the identifier. One that is taken or too long gets a hash at its end."""
    name = prefix + operation.identifier
    if not TOOL_NAME.fullmatch(name):
        if operation.identifier == operation.route:
            name = name.lower()
        name = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_-")
        if not name[:1].isalpha():
            name = f"op_{name}".rstrip("_")
    while name in taken or len(name) > _MAX_NAME_LENGTH:
        digest = hashlib.sha256(ascii([connection, operation.identifier, name]).encode()).hexdigest()
        suffix = f"_{digest[:8]}"
        name = name[: _MAX_NAME_LENGTH - len(suffix)] + suffix
    return name


def _keeping_edits(definition: dict[str, Any], existing: Tool | None, publish: bool) -> dict[str, Any]:
    """Lay an imported definition over the existing tool's.

    The document decides the request and its description. Caching, timeouts, tests and the like stay. What is
    published at once starts from the published version, so that nobody's unfinished edits go live with it.
    """
    if existing is None:
        return definition
    written = (existing.shown if publish else existing.draft or existing.shown).written
    preserved = {name: value for name, value in written["spec"].items() if name not in _IMPORTED_SPEC_FIELDS}
    # Reply headers change the shape of the result, on which the tool's callers rely.
    spec = {name: value for name, value in definition["spec"].items() if name != "reply_headers"} | preserved
    if "query" in definition["spec"]:  # The document has this as a part of the path.
        spec["query"] = spec["query"] | definition["spec"]["query"]
    if "headers" in definition["spec"]:
        spec["headers"] = definition["spec"]["headers"] | spec["headers"]
    return dict(written | definition | {"spec": spec})
