"""Imports an OpenAPI 3.0 or 3.1 document as HTTP tools."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from administration.actions import tools
from administration.actions.connections import find_connection
from administration.changes import require_somewhere
from administration.import_export import yamltext
from administration.import_export.openapi.operations import definition_of
from administration.import_export.openapi.schemas import DocumentSchemas, UnsupportedOperation, resolved
from administration.publishing.definitions import check_definition
from executor.connections.http import METHODS
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.errors import Failure, printable, summarize
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.names import TOOL_NAME

MAX_DOCUMENT_BYTES = 32 * 2**20
# A person may have edited these fields of the spec, so importing again keeps them.
_PRESERVED_SPEC_FIELDS = ("pick", "fields", "query", "headers")
_MAX_NAME_LENGTH = 64


@dataclass
class Operation:
    """One operation of the document, and the tool that it becomes."""

    route: str  # Its method and path, such as "GET /pets".
    identifier: str  # Its operationId, or else its route.
    name: str = ""  # The name of its tool.
    definition: dict[str, Any] | None = None
    problem: str | None = None  # Why it cannot be imported.
    existing: Tool | None = None  # The tool that an earlier import made from it.
    outcome: str = "found"  # Importing makes this "created", "updated" or "unchanged".

    @property
    def aliases(self) -> set[str]:
        """The names by which a person can choose this operation."""
        return {self.name, self.identifier, self.route}


def read_document(content: bytes, name: str) -> dict[str, Any]:
    """Parse a file, and refuse it unless it is an OpenAPI 3 document with operations."""
    if len(content) > MAX_DOCUMENT_BYTES:
        raise Failure("too_large", f"{name} is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB.")
    document = next(iter(yamltext.load_all(content, name)), None)
    if isinstance(document, dict) and "swagger" in document:
        raise Failure("invalid_input", f"{name} is Swagger 2.0. Convert it to OpenAPI 3 first.")
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3."):
        raise Failure(
            "invalid_input", f"{name} is not an OpenAPI 3 document: it lacks a line such as openapi: 3.1.0."
        )
    if not isinstance(document.get("paths"), dict) or not document["paths"]:
        raise Failure("invalid_input", f"{name} has no operations under paths.")
    return document


def preview(
    actor: Identity, document: dict[str, Any], connection_name: str, prefix: str = ""
) -> list[Operation]:
    """Return each operation with its tool's name and definition, or its problem. Nothing is saved."""
    require_somewhere(actor, "edit_tools", "Importing tools")
    connection = find_connection(actor, connection_name)
    if connection.kind != HttpConnectionKind.name:
        raise Failure(
            "invalid_input",
            f"{connection_name} is of kind {connection.kind}; importing needs an http connection.",
        )
    if prefix and not (len(prefix) <= 30 and TOOL_NAME.fullmatch(prefix)):
        raise Failure("invalid_input", "The prefix must be a letter, then up to 29 letters, digits, _ or -.")
    connection_has_path = bool(urlsplit(connection.shown["url"]).path.strip("/"))
    base_path = "" if connection_has_path else _server_path(document)
    schemas = DocumentSchemas(document)
    operations = [
        operation
        for path, item in document["paths"].items()
        if not path.startswith("x-")
        for operation in _read_path(schemas, path, item, base_path)
    ]
    _assign_names(actor, operations, connection_name, prefix)
    for operation in operations:
        _complete_and_check(operation, connection_name)
    return operations


def _complete_and_check(operation: Operation, connection_name: str) -> None:
    """Add the connection and any earlier edits to the definition, and note why it could not be saved."""
    if operation.existing and operation.existing.archived_at:
        operation.problem = f"Its tool, {operation.name}, is archived. Publish that again to update it."
        return
    if not operation.definition:
        return
    operation.definition["spec"] = {
        "connection": connection_name,
        **operation.definition["spec"],
        "imported": operation.identifier,
    }
    operation.definition = _keeping_edits(operation.definition, operation.existing)
    try:
        mistakes = check_definition(operation.name, operation.definition).mistakes
        operation.problem = summarize(mistakes) or None
    except Failure as failure:
        operation.problem = failure.message


def import_operations(
    actor: Identity, operations: list[Operation], *, publish: bool, owner: str | None = None
) -> None:
    """Save each previewed operation as a tool, and set its outcome or problem. One failure stops no other."""
    for operation in operations:
        if operation.problem or not operation.definition:
            continue
        document = dict(operation.definition)
        if owner and not operation.existing:
            document["owner"] = owner
        try:
            saved = tools.save_tool(actor, operation.name, document, draft=not publish)
        except Failure as failure:
            operation.problem = failure.message
            continue
        if saved.created:
            operation.outcome = "created"
        elif operation.existing and operation.existing.revision == saved.tool.revision:
            operation.outcome = "unchanged"
        else:
            operation.outcome = "updated"


def _server_path(document: dict[str, Any]) -> str:
    """Return the path in the URL of the document's first server, such as "/v1", or "" if it has none."""
    try:
        server = document["servers"][0]
        url = re.sub(r"\{(\w+)\}", lambda match: str(server["variables"][match[1]]["default"]), server["url"])
        path = urlsplit(url).path.rstrip("/")
    except (LookupError, TypeError, ValueError):
        return ""
    return path if path.startswith("/") else ""


def _read_path(schemas: DocumentSchemas, path: str, item: Any, base_path: str) -> list[Operation]:
    """Return an operation for each method of one entry under `paths`."""
    try:
        item = dict(resolved(schemas.document, item))
    except (TypeError, ValueError) as error:
        problem = str(error) if isinstance(error, UnsupportedOperation) else "It is malformed."
        return [Operation(route=path, identifier=path, problem=problem)]
    operations = []
    for method in (key.upper() for key in item if key.upper() in (*METHODS, "TRACE")):
        route = f"{method} {path}"
        operation = Operation(route=route, identifier=route)
        operations.append(operation)
        try:
            operation.identifier = str(item[method.lower()].get("operationId") or operation.route)
            operation.definition = definition_of(schemas, method, path, item, base_path)
        except UnsupportedOperation as reason:
            operation.problem = printable(str(reason), 500)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            operation.problem = printable(f"It is not valid OpenAPI ({type(error).__name__}: {error}).", 500)
    return operations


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


def _keeping_edits(definition: dict[str, Any], existing: Tool | None) -> dict[str, Any]:
    """Lay an imported definition over the existing tool's.

    The document decides the request and its description. Caching, timeouts, tests and the like stay.
    """
    if existing is None:
        return definition
    written = (existing.draft or existing.shown).written
    preserved = {name: written["spec"][name] for name in _PRESERVED_SPEC_FIELDS if name in written["spec"]}
    return dict(written | definition | {"spec": definition["spec"] | preserved})
