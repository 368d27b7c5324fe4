"""How a client becomes known: it registers itself, or its id is the address of its metadata document."""

import re
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.utils import timezone

from executor.connections import http
from executor.connections.addresses import http_url_problem
from executor.connections.oauth.provider_requests import json_object
from executor.connections.open_connection import ConnectionAddress, ConnectionCredential, OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.storage.group_commit import release_connection
from gateway.oauth import redirects
from registry.models import OAuthClient

MAX_METADATA_BYTES = 16 * 2**10
_DOCUMENT_LIFETIME = timedelta(hours=1)
_FETCH_SECONDS = 5
_CLIENT_ID = re.compile(r"[\x21-\x7e]{1,512}")


def find_client(client_id: str) -> OAuthClient | None:
    return OAuthClient.objects.filter(pk=client_id).first() if _CLIENT_ID.fullmatch(client_id) else None


def name_in(metadata: dict[str, Any]) -> str:
    """Drops what is invisible or turns text around, with which a name could disguise itself or its neighbours."""
    name = metadata.get("client_name")
    words = name.split() if isinstance(name, str) else []
    return "".join(filter(str.isprintable, " ".join(words)))[:100].strip() or "Unnamed client"


def redirect_uris_problem(uris: Any) -> str | None:
    if not isinstance(uris, list) or not 0 < len(uris) <= redirects.MAX_REDIRECT_URIS:
        return f"redirect_uris must list 1 to {redirects.MAX_REDIRECT_URIS} addresses."
    if not all(isinstance(uri, str) and redirects.is_allowed(uri) for uri in uris):
        return (
            "Each of redirect_uris must use https, http on localhost, or an app's own scheme, "
            "and have at most 1,000 characters, no user and no fragment."
        )
    return None


def has_document(client_id: str) -> bool:
    return client_id.startswith("https://")


def read_document(client_id: str) -> OAuthClient:
    """Returns the client that this address describes. Raises a Failure if its document cannot be used."""
    stored = find_client(client_id)
    if stored and stored.described_at > timezone.now() - _DOCUMENT_LIFETIME:
        return stored
    release_connection()
    document = _fetch(client_id)
    if document.get("client_id") != client_id:
        raise _unusable("It must be a JSON object whose client_id is its own address.")
    # A client that prefers to sign its requests may list what else it can do.
    methods = document.get("token_endpoint_auth_methods_supported")
    is_public = document.get("token_endpoint_auth_method", "none") == "none"
    if "client_secret" in document or not (is_public or (isinstance(methods, list) and "none" in methods)):
        raise _unusable("Its token_endpoint_auth_method must be none, and it must hold no secret.")
    if problem := redirect_uris_problem(document.get("redirect_uris")):
        raise _unusable(problem)
    fields = {
        "name": name_in(document),
        "redirect_uris": document["redirect_uris"],
        "described_at": timezone.now(),
    }
    return OAuthClient.objects.update_or_create(fields, pk=client_id)[0]


def document_host(origin: str) -> ConnectionAddress:
    """A stranger chooses this address, so it may never lead to a private one."""
    return ConnectionAddress(origin, allow_private=False)


def _fetch(url: str) -> dict[str, Any]:
    if not _CLIENT_ID.fullmatch(url) or http_url_problem(url):
        raise _unusable("Its address must be a public one of at most 512 characters, with no user or query.")
    parts = urlsplit(url)
    if not parts.path.strip("/") or {".", ".."} & set(parts.path.split("/")):
        raise _unusable("Its address must have a path, without . or .. in it.")
    address = document_host(f"https://{parts.netloc}")
    connection = OpenConnection("client-metadata", "http", address, ConnectionCredential(), pool_size=1)
    headers = {"Accept": "application/json", "Connection": "close"}
    # After a redirect, a file that anyone uploaded to that host could speak for the address.
    request = http.Request("GET", parts.path, headers=headers, follows_redirects=False)
    deadline = Deadline(_FETCH_SECONDS)
    try:
        response = http.fetch(connection, request, deadline)
    except (Failure, TimeoutError):
        # The cause is left out, since it would tell which names exist on the private network.
        raise _unusable(
            f"It must be served from a public address, with a trusted certificate, within {_FETCH_SECONDS} s."
        ) from None
    if response.status != 200:
        raise _unusable(f"Its address answered HTTP {response.status}.")
    if len(response.body) > MAX_METADATA_BYTES:
        raise _unusable(f"It is larger than {MAX_METADATA_BYTES:,} bytes.")
    return json_object(response, deadline)


def _unusable(cause: str) -> Failure:
    return Failure("invalid_input", f"This client's metadata document cannot be used. {cause}")
