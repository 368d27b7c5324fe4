"""What a kind of connection declares. Each trait that a kind leaves out takes the safe value."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from executor.connections import addresses
from executor.connections.credentials import (
    HIDDEN,
    Replacer,
    hide_url_secrets,
    replace_url_secrets,
    url_secrets,
)
from executor.connections.open_connection import ConnectionAddress, ConnectionCredential, OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, mistake
from executor.schemas.builders import Schema, record

FieldValues = dict[str, Any]  # A connection's fields as its owner wrote them, and as they are stored.


@dataclass(frozen=True)
class ConnectionField:
    """A field of a connection. A secret one holds a string, or an object of strings."""

    schema: Schema
    required: bool = False
    secret: bool = True
    separator: str = "="  # A form shows an object as lines, with this between each name and its value.

    @property
    def is_object(self) -> bool:
        return self.schema.get("type") == "object"

    @property
    def is_boolean(self) -> bool:
        return self.schema.get("type") == "boolean"


# A password within a URL is treated as a secret, though the rest of the URL is shown.
URL = ConnectionField({"type": "string", "maxLength": 4000}, required=True, secret=False)
ALLOW_PRIVATE = ConnectionField({"type": "boolean", "default": False}, secret=False)


class ProbeResult(NamedTuple):
    ok: bool
    message: str


class ConnectionKind(ABC):
    name: str  # The column that stores it holds eight characters.
    title: str
    form_template: str  # It holds the inputs of `fields`, each named as its field is.
    probe_seconds = 10  # A test of the connection waits this long.
    fields: Mapping[str, ConnectionField]  # Every kind has a field named url.

    @abstractmethod
    def probe(self, connection: OpenConnection, deadline: Deadline) -> ProbeResult:
        """Tries the connection, without changing anything at its address. May raise Failure or TimeoutError."""

    @property
    def pool_size(self) -> int:
        return config.threads

    def default_url(self, values: FieldValues) -> str:
        """Returns the address of a connection that gives none."""
        return ""

    def mistakes(self, name: str, values: FieldValues) -> list[Detail]:
        """Checks what the schema cannot. By default the URL must be an HTTP address that may be reached."""
        problem = addresses.http_url_problem(values["url"])
        return [mistake("url", problem)] if problem else []

    def address(self, values: FieldValues) -> ConnectionAddress:
        return ConnectionAddress(hide_url_secrets(values["url"]), values.get("allow_private", False))

    def credential(self, values: FieldValues) -> ConnectionCredential:
        return ConnectionCredential(secrets=self.secrets(values), in_url=url_secrets(values["url"]))

    def open(self, name: str, values: FieldValues) -> OpenConnection:
        """Makes a connection ready for use. Nothing is sent until it is used."""
        return OpenConnection(name, self.name, self.address(values), self.credential(values), self.pool_size)

    @property
    def schema(self) -> Schema:
        """The schema of the whole document that saves a connection of this kind."""
        properties = {
            "name": {"type": "string"},
            "kind": {"const": self.name},
            **{name: field.schema for name, field in self.fields.items()},
            "owner": {"type": ["string", "null"]},
        }
        return record(properties, "kind", *(name for name, field in self.fields.items() if field.required))

    @property
    def secret_fields(self) -> dict[str, ConnectionField]:
        return {name: field for name, field in self.fields.items() if field.secret}

    def replace_secrets(self, values: FieldValues, replace: Replacer) -> FieldValues:
        """Returns a copy in which each secret has been passed through `replace`."""
        replaced = dict(values)
        for name, field in self.secret_fields.items():
            value = values.get(name)
            if value and field.is_object:
                replaced[name] = {key: replace(f"{name}.{key}", secret) for key, secret in value.items()}
            elif value:
                replaced[name] = replace(name, value)
        if values.get("url"):
            replaced["url"] = replace_url_secrets(values["url"], replace)
        return replaced

    def hide_secrets(self, values: FieldValues) -> FieldValues:
        return self.replace_secrets(values, lambda place, secret: HIDDEN)

    def secrets(self, values: FieldValues) -> dict[str, str]:
        """Returns each secret by its place, such as "secret_headers.Authorization"."""
        secrets: dict[str, str] = {}
        self.replace_secrets(values, secrets.setdefault)
        return secrets
