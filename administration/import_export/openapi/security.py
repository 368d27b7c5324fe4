"""Proposes a connection's `oauth2` from the security schemes of a document."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urljoin

from administration.import_export.openapi.document import Document, Entry, as_mapping
from executor.connections.oauth.settings import MAX_LENGTH, endpoint_problem
from executor.core.errors import printable

_CLIENT_FLOWS = ("clientCredentials", "application")  # The second is Swagger's name for the first.
_PERSONAL_FLOWS = ("authorizationCode", "accessCode")


class OAuthProposal(NamedTuple):
    message: str
    settings: dict[
        str, str
    ]  # These are for a connection without `oauth2`. They lack the client's id and secret.


class _Flow(NamedTuple):
    scheme: str
    is_for_clients: bool
    token_url: Any
    authorization_url: Any = None  # Only a flow for each person's own account has this.


def propose_oauth(
    document: Document, entries: Iterable[Entry], connection: dict[str, Any]
) -> OAuthProposal | None:
    """Say what the connection lacks for these operations, if anything. Nothing is changed.

    A document is not trusted with a secret, so a person must check the address before they enter one.
    """
    needs = [_scopes_by_scheme(document, entry) for entry in entries]
    uses = Counter(scheme for need in needs for scheme in need)
    # Many documents declare a scheme and never say which operations need it.
    flows = [flow for flow in _flows(document) if uses[flow.scheme] or not uses]
    if not flows:
        return None
    flow = max(
        flows,
        key=lambda flow: (
            flow.is_for_clients,
            bool(flow.authorization_url),
            bool(flow.token_url),
            uses[flow.scheme],
        ),
    )
    scopes = list(dict.fromkeys(scope for need in needs for scope in need.get(flow.scheme, ())))
    if connection.get("oauth2"):
        return _missing_scopes(connection, scopes)
    token_url = _endpoint(document, flow.token_url, connection["url"])
    settings = {"token_url": token_url, "scope": " ".join(scopes)}
    message = f"This API takes OAuth, and the connection {connection['name']} has none."
    if flow.authorization_url:
        authorization_url = _endpoint(document, flow.authorization_url, connection["url"])
        settings = {"grant": "authorization_code", "authorization_url": authorization_url, **settings}
        message += " Each person will connect their own account."
        if not authorization_url:
            message += " The document gives no authorization address that can be used."
    elif not flow.is_for_clients:
        message += " The document lists no client credentials flow and no authorization code flow."
        message += " Ask the provider whether it allows either."
    if not token_url:
        message += " The document gives no token address that can be used."
    if len(settings["scope"]) > MAX_LENGTH:
        message += f" These operations name {len(scopes):,} scopes, which is too many to ask for at once."
        del settings["scope"]
    return OAuthProposal(message, {name: value for name, value in settings.items() if value})


def _missing_scopes(connection: dict[str, Any], scopes: list[str]) -> OAuthProposal | None:
    """A connection that asks for no scope gets the provider's default ones, which are not known here."""
    asked = connection["oauth2"].get("scope", "").split()
    missing = " ".join(scope for scope in scopes if scope not in asked)
    if not (asked and missing):
        return None
    lead = f"These operations name scopes that the connection {connection['name']} does not ask for"
    return OAuthProposal(f"{lead}: {printable(missing, 1000)}", {})


def _flows(document: Document) -> Iterator[_Flow]:
    for name, scheme in document.security_schemes.items():
        if scheme.get("type") == "openIdConnect":
            yield _Flow(name, is_for_clients=False, token_url=None)
        elif scheme.get("type") == "oauth2":
            for kind, flow in (as_mapping(scheme.get("flows")) or {str(scheme.get("flow")): scheme}).items():
                urls = as_mapping(flow)
                sign_in = urls.get("authorizationUrl") if kind in _PERSONAL_FLOWS else None
                yield _Flow(name, kind in _CLIENT_FLOWS, urls.get("tokenUrl"), sign_in)


def _scopes_by_scheme(document: Document, entry: Entry) -> dict[str, list[str]]:
    """An operation's requirements are alternatives, so the first that names a scheme is enough."""
    scopes: dict[str, list[str]] = {}
    for requirement in _as_list(entry.operation.get("security", document.written.get("security"))):
        for scheme, listed in as_mapping(requirement).items():
            words = [word for each in _as_list(listed) for word in str(each).split()]
            scopes.setdefault(scheme, [word for word in words if word.isprintable()])
    return scopes


def _endpoint(document: Document, written: Any, connection_url: str) -> str:
    """A relative address starts from the server, for which the connection stands."""
    if not (isinstance(written, str) and written.strip()):
        return ""
    servers = document.servers
    base = connection_url.rstrip("/") + ("" if servers.connection.path else servers.root.path)
    try:
        url = urljoin(f"{base}/", written.strip())
    except ValueError:
        return ""
    return "" if "{" in url or len(url) > MAX_LENGTH or endpoint_problem(url) else url


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
