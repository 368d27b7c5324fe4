"""Reads an OpenAPI or Swagger document, and holds what its operations share."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from administration.import_export import yamltext
from administration.import_export.openapi import swagger
from administration.import_export.openapi.addresses import Servers
from administration.import_export.openapi.references import References, UnsupportedOperation
from administration.import_export.openapi.schemas import DocumentSchemas
from executor.connections.http import METHODS
from executor.core.errors import Failure

MAX_DOCUMENT_BYTES = 32 * 2**20
# Azure lists under the second the paths that differ only in their query.
_PATH_SECTIONS = ("paths", "x-ms-paths")
_TOKEN_NAMES = ("token", "access_token", "oauth_token")


def read_document(content: bytes, name: str) -> dict[str, Any]:
    """Parse a file, and refuse it unless it is an OpenAPI 3 or Swagger 2.0 document with operations."""
    if len(content) > MAX_DOCUMENT_BYTES:
        raise Failure("too_large", f"{name} is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB.")
    document = next(filter(None, yamltext.load_all(content, name)), None)
    if not isinstance(document, dict) or not (
        _is_swagger(document) or _major(document.get("openapi")) == "3"
    ):
        raise Failure(
            "invalid_input",
            f"{name} is not an OpenAPI 3 or Swagger 2.0 document: it lacks a line such as openapi: 3.1.0.",
        )
    if not any(as_mapping(document.get(section)) for section in _PATH_SECTIONS):
        raise Failure("invalid_input", f"{name} has no operations under paths.")
    return document


def _major(version: Any) -> str:
    return str(version).partition(".")[0]


def _is_swagger(document: dict[str, Any]) -> bool:
    return _major(document.get("swagger")) == "2"


def as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Entry(NamedTuple):
    """One operation as the document has it."""

    method: str
    path: str
    path_item: dict[str, Any]
    operation: dict[str, Any]
    problem: str | None = None


class Document:
    """A document, as it is seen from one connection."""

    def __init__(self, written: dict[str, Any], connection_url: str) -> None:
        self.written = written
        self.references = References(written)
        self.schemas = DocumentSchemas(self.references)
        listed = swagger.servers_of(written) if _is_swagger(written) else written.get("servers")
        self.servers = Servers(listed, connection_url)

    def entries(self) -> Iterator[Entry]:
        for section in _PATH_SECTIONS:
            for path, item in as_mapping(self.written.get(section)).items():
                if not path.startswith("x-"):
                    yield from self._entries_of(path, item)

    def _entries_of(self, path: str, written_item: Any) -> Iterator[Entry]:
        try:
            item = self.references.resolved(written_item or {})
            if not isinstance(item, dict):
                raise UnsupportedOperation(
                    "It is not valid OpenAPI: a path must hold its methods, such as get."
                )
        except UnsupportedOperation as reason:
            yield Entry("", path, {}, {}, str(reason))
            return
        operations = {
            key: value for key, value in item.items() if key.upper() in (*METHODS, "TRACE", "QUERY")
        }
        for key, written in (operations | as_mapping(item.get("additionalOperations"))).items():
            entry = Entry(key.upper(), path, item, {})
            try:
                operation = self.references.resolved(written or {})
            except UnsupportedOperation as reason:
                yield entry._replace(problem=str(reason))
                continue
            if not isinstance(operation, dict):
                yield entry._replace(
                    problem=f"It is not valid OpenAPI: {key} must hold the operation's fields."
                )
            else:
                yield entry._replace(operation=operation)

    def operation_of(self, entry: Entry) -> dict[str, Any]:
        """Return the operation in the terms of OpenAPI 3, with the parameters and servers of its path."""
        listed = [*(entry.path_item.get("parameters") or ()), *(entry.operation.get("parameters") or ())]
        by_place = {}
        # The operation's own parameters come last, so they override those that the whole path shares.
        for parameter in map(self.references.resolved, listed):
            if not (
                isinstance(parameter, dict) and parameter.get("in") and parameter.get("name") is not None
            ):
                raise UnsupportedOperation(
                    "It is not valid OpenAPI: give each of its parameters a name and an in."
                )
            by_place[parameter["in"], str(parameter["name"])] = parameter | {"name": str(parameter["name"])}
        parameters = list(by_place.values())
        if _is_swagger(self.written):
            return swagger.upgraded(self.written, entry.operation, parameters)
        servers = entry.operation.get("servers") or entry.path_item.get("servers")
        return entry.operation | {"parameters": parameters, "servers": servers}

    @functools.cached_property
    def security_schemes(self) -> dict[str, dict[str, Any]]:
        written = as_mapping(as_mapping(self.written.get("components")).get("securitySchemes"))
        schemes = {}
        for name, scheme in (written or as_mapping(self.written.get("securityDefinitions"))).items():
            with contextlib.suppress(UnsupportedOperation):
                schemes[name] = as_mapping(self.references.resolved(scheme))
        return schemes

    def credentials_of(self, operation: dict[str, Any]) -> set[tuple[str, str]]:
        """Return the places, with names in lower case, where the operation's security schemes put a credential."""
        schemes = self.security_schemes
        places = set()
        for requirement in operation.get("security", self.written.get("security")) or ():
            for scheme in (as_mapping(schemes.get(name)) for name in as_mapping(requirement)):
                if scheme.get("type") == "apiKey":
                    places.add((str(scheme.get("in")), str(scheme.get("name")).lower()))
                elif scheme.get("type") == "oauth2":
                    places |= {
                        (place, name) for place in ("query", "header", "form") for name in _TOKEN_NAMES
                    }
        return places
