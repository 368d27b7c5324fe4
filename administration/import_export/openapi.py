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
from administration.import_export.openapi_operations import definition_of
from administration.import_export.openapi_schemas import Inexpressible, resolved
from administration.publishing.definitions import check_definition
from executor.connections.http import METHODS
from executor.connections.kinds.http import HttpKind
from executor.core.errors import Failure, printable, summarize
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.names import TOOL_NAME

MAX_DOCUMENT_BYTES = 32 * 2**20
_TUNED_BY_HAND = ("pick", "fields", "query", "headers")


@dataclass
class Operation:
    route: str  # GET /pets
    identifier: str  # Its operationId, or else its route.
    name: str = ""
    definition: dict[str, Any] | None = None
    problem: str | None = None
    existing: Tool | None = None
    outcome: str = "found"

    @property
    def aliases(self) -> set[str]:
        return {self.name, self.identifier, self.route}


def read_document(content: bytes, name: str) -> dict[str, Any]:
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
    require_somewhere(actor, "edit_tools", "Importing tools")
    connection = find_connection(actor, connection_name)
    if connection.kind != HttpKind.name:
        raise Failure(
            "invalid_input",
            f"{connection_name} is of kind {connection.kind}; importing needs an http connection.",
        )
    if prefix and not (len(prefix) <= 30 and TOOL_NAME.fullmatch(prefix)):
        raise Failure("invalid_input", "The prefix must be a letter, then up to 29 letters, digits, _ or -.")
    base = "" if urlsplit(connection.shown["url"]).path.strip("/") else _server_path(document)
    operations = [
        operation
        for path, item in document["paths"].items()
        if path[:2] != "x-"
        for operation in _read_path(document, path, item, base)
    ]
    _assign_names(actor, operations, connection_name, prefix)
    for operation in operations:
        if operation.existing and operation.existing.archived_at:
            operation.problem = f"Its tool, {operation.name}, is archived. Publish that again to update it."
        elif operation.definition:
            operation.definition["spec"] = {
                "connection": connection_name,
                **operation.definition["spec"],
                "imported": operation.identifier,
            }
            operation.definition = _keeping_edits(operation.definition, operation.existing)
            try:
                operation.problem = (
                    summarize(check_definition(operation.name, operation.definition).mistakes) or None
                )
            except Failure as failure:
                operation.problem = failure.message
    return operations


def import_operations(
    actor: Identity, operations: list[Operation], *, publish: bool, owner: str | None = None
) -> None:
    """Sets the outcome or the problem of each. One that fails stops no other."""
    for operation in operations:
        if operation.definition and not operation.problem:
            document = operation.definition | ({"owner": owner} if owner and not operation.existing else {})
            try:
                saved = tools.save_tool(actor, operation.name, document, draft=not publish)
            except Failure as failure:
                operation.problem = failure.message
            else:
                same = operation.existing and operation.existing.revision == saved.tool.revision
                operation.outcome = "created" if saved.created else "unchanged" if same else "updated"


def _server_path(document: dict[str, Any]) -> str:
    """Used when the connection's address has no path of its own."""
    try:
        server = document["servers"][0]
        url = re.sub(r"\{(\w+)\}", lambda found: str(server["variables"][found[1]]["default"]), server["url"])
        path = urlsplit(url).path.rstrip("/")
    except (LookupError, TypeError, ValueError):
        return ""
    return path if path.startswith("/") else ""


def _read_path(document: dict[str, Any], path: str, item: Any, base: str) -> list[Operation]:
    try:
        item = dict(resolved(document, item))
    except (TypeError, ValueError) as error:
        return [
            Operation(
                path, path, problem=str(error) if isinstance(error, Inexpressible) else "It is malformed."
            )
        ]
    operations = []
    for method in (key.upper() for key in item if key.upper() in (*METHODS, "TRACE")):
        operation = Operation(f"{method} {path}", f"{method} {path}")
        operations.append(operation)
        try:
            operation.identifier = str(item[method.lower()].get("operationId") or operation.route)
            operation.definition = definition_of(document, method, path, item, base)
        except Inexpressible as reason:
            operation.problem = printable(str(reason), 500)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            operation.problem = printable(f"It is not valid OpenAPI ({type(error).__name__}: {error}).", 500)
    return operations


def _assign_names(actor: Identity, operations: list[Operation], connection: str, prefix: str) -> None:
    """An operation keeps the name it was first imported under. Ids that are legal as they stand go first."""
    seen: set[str] = set()
    for operation in operations:
        if operation.identifier in seen:
            operation.identifier += f" ({operation.route})"
        seen.add(operation.identifier)
    imported = {
        version.written["spec"].get("imported"): version.tool
        for version in ToolVersion.objects.using_connection(connection)
        if version.pk == version.tool.latest_id and actor.may("edit_tools", version.tool.owner_name)
        if version.tool.name.startswith(prefix)
    }
    taken = set(Tool.objects.values_list("name", flat=True))
    for operation in sorted(operations, key=lambda each: not TOOL_NAME.fullmatch(prefix + each.identifier)):
        operation.existing = imported.get(operation.identifier)
        name = prefix + operation.identifier
        if not TOOL_NAME.fullmatch(name):
            words = name.lower() if operation.identifier == operation.route else name
            name = re.sub(r"[^A-Za-z0-9-]+", "_", words).strip("_-")
            name = name if name[:1].isalpha() else f"op_{name}".rstrip("_")
        while not operation.existing and (name in taken or len(name) > 64):
            digest = hashlib.sha256(ascii([connection, operation.identifier, name]).encode()).hexdigest()
            name = f"{name[:55]}_{digest[:8]}"
        operation.name = operation.existing.name if operation.existing else name
        taken.add(operation.name)


def _keeping_edits(definition: dict[str, Any], existing: Tool | None) -> dict[str, Any]:
    """The document decides the request and its description. Caching, timeouts, tests and the like stay."""
    if existing is None:
        return definition
    written = (existing.draft or existing.shown).written
    tuned = {name: written["spec"][name] for name in _TUNED_BY_HAND if name in written["spec"]}
    return dict(written | definition | {"spec": definition["spec"] | tuned})
