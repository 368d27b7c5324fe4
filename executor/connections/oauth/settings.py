"""The `oauth2` field of a connection: what it holds, and what is wrong with it."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from executor.connections import addresses
from executor.core.errors import Detail, mistake
from executor.schemas.builders import Schema, record

MAX_LENGTH = 4000


def _text(description: str) -> Schema:
    return {"type": ["string", "null"], "maxLength": MAX_LENGTH, "description": description}


SCHEMA = record(
    {
        "grant": {
            "enum": ["client_credentials", "authorization_code"],
            "default": "client_credentials",
            "description": "Whether all callers share one account, or each person connects their own.",
        },
        "token_url": _text("Where tokens are fetched. An MCP server's is discovered if this is left out."),
        "authorization_url": _text("Where a person signs in. Client credentials do not use it."),
        "revocation_url": _text("Where a person's tokens are revoked when they disconnect their account."),
        "issuer": _text("The only provider that may be sent the secret when token_url is discovered."),
        "client_id": _text("As the provider gave it."),
        "client_secret": _text("As the provider gave it."),
        "client_auth": {
            "enum": ["basic", "post", "none", None],
            "description": "Whether the secret goes into a header, as is usual, or into the body, or there is none.",
        },
        "scope": _text("The scopes to ask for, with spaces between them."),
        "audience": _text("The API that the token is for, as Auth0 and others want it."),
        "resource": _text("The API that the token is for, as in RFC 8707."),
    }
) | {"type": ["object", "null"]}


@dataclass(frozen=True)
class OAuthSettings:
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    grant: str = "client_credentials"
    token_url: str | None = None
    authorization_url: str | None = None
    revocation_url: str | None = None
    issuer: str | None = None
    client_auth: str | None = None
    scope: str | None = None
    audience: str | None = None
    resource: str | None = None

    @property
    def is_personal(self) -> bool:
        """Whether each person connects an account of their own."""
        return self.grant == "authorization_code"

    def mistakes(self, *, discovers: bool) -> list[Detail]:
        """`discovers` says that the kind of connection can find the token's address for itself."""
        problems = {
            name: endpoint_problem(url)
            for name in ("token_url", "authorization_url", "revocation_url", "issuer")
            if (url := getattr(self, name))
        }
        for name in ("client_id", "client_secret", "scope", "audience", "resource"):
            if not (getattr(self, name) or "").isprintable():
                problems[name] = "Must be printable text on one line."
        if self.client_auth == "none" and (self.client_secret or not self.is_personal):
            problems["client_auth"] = "none is only for the grant authorization_code, with no client_secret."
        if self.is_personal and not self.authorization_url and (self.token_url or not discovers):
            problems["authorization_url"] = (
                "Enter where people sign in at the provider, such as https://id.example.com/authorize."
            )
        may_register = self.is_personal and discovers and not (self.token_url or self.client_secret)
        if not (self.client_id or may_register):
            problems["client_id"] = "Enter the client's id, as the provider gave it."
        if not (self.token_url or discovers):
            problems["token_url"] = (
                "Enter the provider's token endpoint, such as https://id.example.com/token."
            )
        if self.issuer and (self.token_url or not discovers):
            problems["issuer"] = "Leave this out. It serves only to discover an MCP server's token_url."
        return [mistake(f"oauth2.{name}", problem) for name, problem in problems.items() if problem]


def endpoint_problem(url: str) -> str | None:
    """Returns why this may not be an address of a provider. Unlike that of a connection, it may have a query."""
    address, _, query = url.partition("?")
    if re.match(r"[^/]*//[^/]*@", address) or re.search(r"(password|secret)=", query, re.IGNORECASE):
        return "Must hold no user, password or secret. Put them in client_id and client_secret."
    if "#" in url or not re.fullmatch(r"[\x21-\x7e]*", query):
        return "Must be an address in ASCII with no #, such as https://id.example.com/token."
    return addresses.http_url_problem(address)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
