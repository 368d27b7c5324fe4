"""What a kind of connection declares. Each trait that a kind leaves out takes the safe value."""

import dataclasses
import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from executor.connections import addresses, proxies, tls
from executor.connections.access_tokens import AccessTokens, Token
from executor.connections.credentials import (
    HIDDEN,
    Replacer,
    replace_url_secrets,
    url_secrets,
)
from executor.connections.oauth import client_credentials
from executor.connections.oauth.settings import SCHEMA as OAUTH2_SCHEMA
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.open_connection import ConnectionAddress, ConnectionCredential, OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, mistake
from executor.schemas.builders import Schema, record
from registry import jsontext

FieldValues = dict[str, Any]  # A connection's fields as its owner wrote them, and as they are stored.


@dataclass(frozen=True)
class ConnectionField:
    """A field of a connection. A secret one holds a string, or an object of strings."""

    schema: Schema
    required: bool = False
    secret: bool = True
    is_url: bool = False  # A password within it is a secret, though the rest of it is shown.
    kept_when_empty: bool = True
    separator: str = "="  # A form shows an object as lines, with this between each name and its value.
    secret_parts: tuple[str, ...] = ()  # If the field has named `parts`, only these are secret.

    @property
    def parts(self) -> Mapping[str, Schema]:
        """The schemas of its properties, if it is an object with fixed ones. A form has an input for each."""
        parts: Mapping[str, Schema] = self.schema.get("properties", {})
        return parts

    def is_secret_at(self, key: str) -> bool:
        """Whether the value under this key of the field's object is a secret."""
        return self.secret and (key in self.secret_parts or not self.parts)

    @property
    def is_object(self) -> bool:
        return self.schema.get("type") == "object"

    @property
    def is_boolean(self) -> bool:
        return self.schema.get("type") == "boolean"


URL = ConnectionField({"type": "string", "maxLength": 4000}, required=True, secret=False, is_url=True)
ALLOW_PRIVATE = ConnectionField({"type": "boolean", "default": False}, secret=False)
# A kind that lists this as "oauth2" has it checked, and its open connections have `tokens`.
OAUTH2 = ConnectionField(OAUTH2_SCHEMA, kept_when_empty=False, secret_parts=("client_secret",))

# These say how an HTTP address is reached. Left out when empty, they do not alter connections that lack them.
NETWORK_FIELDS = {
    "allow_private": ALLOW_PRIVATE,
    "proxy": ConnectionField(
        {"type": ["string", "null"], "maxLength": 4000, "description": "As http://user:password@host:port."},
        secret=False,
        is_url=True,
        kept_when_empty=False,
    ),
    "ca_certificate": ConnectionField(
        {
            "type": ["string", "null"],
            "maxLength": 500_000,
            "description": "The authorities to trust, as PEM.",
        },
        secret=False,
        kept_when_empty=False,
    ),
}


def account_recipient(shown: FieldValues) -> str | None:
    """A hash of all that decides who gets people's tokens, and for what. None if people connect no accounts.

    It takes a connection's fields with their secrets hidden, so a new secret does not change it.
    """
    oauth2 = shown.get("oauth2")
    if not (oauth2 and OAuthSettings(**oauth2).is_personal):
        return None
    client = {name: value for name, value in oauth2.items() if name not in ("client_secret", "client_auth")}
    route = [shown.get(name) for name in ("url", "proxy", "ca_certificate")]
    return hashlib.sha256(jsontext.canonical([route, client]).encode("utf-8", "backslashreplace")).hexdigest()


def _refuse_token(connection_name: str, deadline: Deadline) -> Token:
    from executor.connections.oauth.stored_accounts import no_account

    raise no_account(connection_name)


class ProbeResult(NamedTuple):
    ok: bool
    message: str


class ConnectionKind(ABC):
    name: str  # The column that stores it holds eight characters.
    title: str
    form_template: str  # It holds the inputs of `fields`, each named as its field is.
    probe_seconds = 10  # A test of the connection waits this long.
    fields: Mapping[str, ConnectionField]  # Every kind has a field named url.
    discovers_oauth = False  # Whether its server can say where to get tokens, so that token_url is optional.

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
        problems = {
            "url": addresses.http_url_problem(values["url"]),
            "proxy": values.get("proxy") and proxies.url_problem(values["proxy"]),
            "ca_certificate": values.get("ca_certificate")
            and tls.ca_certificate_problem(values["ca_certificate"]),
        }
        mistakes = [mistake(place, problem) for place, problem in problems.items() if problem]
        return mistakes + self._oauth_mistakes(values)

    def _oauth_mistakes(self, values: FieldValues) -> list[Detail]:
        if not values.get("oauth2"):
            return []
        return OAuthSettings(**values["oauth2"]).mistakes(discovers=self.discovers_oauth) + [
            mistake(f"secret_headers.{header}", "OAuth's token goes in this header. Remove it, or oauth2.")
            for header in values.get("secret_headers", ())
            if header.lower() == "authorization"
        ]

    def borrowed_access(self, values: FieldValues) -> str | None:
        """Names what the connection reaches with the operator's credentials, and not with its own."""
        return None

    def admin_only_change(self, stored: FieldValues, values: FieldValues) -> str | None:
        """Describes the part of a change that only an admin may make, if there is one."""
        return None

    def new_recipient(self, stored: FieldValues, values: FieldValues) -> str | None:
        """Names the change by which someone else could receive the secrets, if there is one."""
        old, new = self.hide_secrets(stored), self.hide_secrets(values)
        if new["url"] != old["url"]:
            return "address"
        if new.get("proxy") not in (None, old.get("proxy")):
            return "proxy"
        old_authorities, new_authorities = (
            tls.certificates_in(each.get("ca_certificate")) for each in (old, new)
        )
        return None if set(new_authorities) <= set(old_authorities) else "CA certificate"

    def new_recipient_of(self, place: str, stored: FieldValues, values: FieldValues) -> str | None:
        """As `new_recipient`, for the secret at one place. The client secret alone goes to the OAuth provider."""
        if place == "oauth2.client_secret":
            for name in ("token_url", "issuer"):
                if values["oauth2"].get(name) != stored["oauth2"].get(name):
                    return name
            if values["oauth2"].get("revocation_url") not in (None, stored["oauth2"].get("revocation_url")):
                return "revocation_url"
        return self.new_recipient(stored, values)

    def address(self, values: FieldValues) -> ConnectionAddress:
        shown = self.hide_secrets(values)
        return ConnectionAddress(
            url=shown["url"],
            allow_private=shown.get("allow_private", False),
            proxy=shown.get("proxy"),
            ca_certificate=shown.get("ca_certificate"),
        )

    def credential(self, values: FieldValues) -> ConnectionCredential:
        return ConnectionCredential(
            secrets=self.secrets(values),
            in_url=url_secrets(values["url"]),
            proxy_authorization=proxies.authorization(values.get("proxy")),
        )

    def open(self, name: str, values: FieldValues) -> OpenConnection:
        """Makes a connection ready for use. Nothing is sent until it is used."""
        connection = OpenConnection(
            name, self.name, self.address(values), self.credential(values), self.pool_size
        )
        connection.tokens = self.access_tokens(connection, values)
        return connection

    def access_tokens(self, connection: OpenConnection, values: FieldValues) -> AccessTokens | None:
        """A kind that has `oauth2` and its own `open` sets the connection's `tokens` to this."""
        if not values.get("oauth2"):
            return None
        settings = self.oauth_settings(connection, values)
        if settings.is_personal:  # Only `open_for_account` gives such a connection tokens.
            return AccessTokens(connection.name, functools.partial(_refuse_token, connection.name))
        fetch = functools.partial(client_credentials.fetch_token, connection, settings)
        return AccessTokens(connection.name, fetch)

    def oauth_settings(self, connection: OpenConnection, values: FieldValues) -> OAuthSettings:
        settings = OAuthSettings(**values["oauth2"])
        if self.discovers_oauth and settings.token_url:  # MCP has every token bound to its server.
            return dataclasses.replace(settings, resource=settings.resource or connection.url)
        return settings

    def open_for_account(self, name: str, values: FieldValues, account_id: str) -> OpenConnection:
        """Opens the connection for one person. It shares no token, socket or session with anyone else's."""
        # It needs the database, which the commands that only talk to a remote server do not set up.
        from executor.connections.oauth import stored_accounts

        connection = self.open(name, values)
        account = stored_accounts.StoredAccount(
            connection, self.oauth_settings(connection, values), account_id
        )
        connection.tokens = AccessTokens(name, account.fetch)
        return connection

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

    @property
    def url_fields(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.is_url or name == "url"]

    def replace_secrets(self, values: FieldValues, replace: Replacer) -> FieldValues:
        """Returns a copy in which each secret has been passed through `replace`."""
        replaced = dict(values)
        for name, field in self.secret_fields.items():
            value = values.get(name)
            if isinstance(value, dict):
                replaced[name] = {
                    key: replace(f"{name}.{key}", item) if field.is_secret_at(key) else item
                    for key, item in value.items()
                }
            elif value:
                replaced[name] = replace(name, value)
        for name in self.url_fields:
            if values.get(name):
                replaced[name] = replace_url_secrets(values[name], replace, name)
        return replaced

    def hide_secrets(self, values: FieldValues) -> FieldValues:
        return self.replace_secrets(values, lambda place, secret: HIDDEN)

    def secrets(self, values: FieldValues) -> dict[str, str]:
        """Returns each secret by its place, such as "secret_headers.Authorization"."""
        secrets: dict[str, str] = {}
        self.replace_secrets(values, secrets.setdefault)
        return secrets
