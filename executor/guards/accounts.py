"""Stops a call that needs a person's own account, until that person has connected one."""

from executor.call.request import Call
from executor.catalog.accounts import account_of, accounts_needed
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import AccountNeeded, Delivery, Failure
from executor.storage import vault
from registry.identity import Identity

_REFRESH_AHEAD_SECONDS = 10


def link_signature(identity: Identity, connection_name: str) -> str:
    """Ties a link to one person. It grants nothing to anyone who is not signed in as them."""
    return vault.sign("account link", identity.unique_scope, connection_name)


def link_path(identity: Identity, connection_name: str) -> str:
    return f"/accounts/{connection_name}/connect?for={link_signature(identity, connection_name)}"


def authorization_required(identity: Identity, connection_name: str, host: str) -> AccountNeeded:
    """With neither a host nor a public address, the link is only a path."""
    site = config.public_url.rstrip("/") or (f"http://{host}" if host else "")
    url = site + link_path(identity, connection_name)
    message = (
        f"{identity.name} must first connect their own {connection_name} account. "
        f"They open {url} in a browser to do so. Then try again."
    )
    return AccountNeeded(message, delivery=Delivery.NEVER_SENT, extra={"authorization_url": url})


def own_connection(
    catalog: Catalog, identity: Identity, user_id: str | None, name: str, host: str
) -> OpenConnection:
    """Returns a personal connection with the caller's account. Naming a user never selects an account."""
    if identity.caller_id is None or user_id not in (None, identity.name):
        cause = (
            "names no caller" if identity.caller_id is None else "is made for another user than its caller"
        )
        message = (
            f"The connection {name} uses each person's own account, and this request {cause}. "
            "The person must make it themselves, with their own key or sign-in."
        )
        raise Failure("forbidden", message, delivery=Delivery.NEVER_SENT)
    if account := account_of(catalog, identity, name):
        return account.connection
    raise authorization_required(identity, name, host)


def require(catalog: Catalog, call: Call, version: CompiledVersion) -> None:
    """Returns only if the caller has every account that the call could need, so that none stops it halfway."""
    if call.test_run or not (version.plan.connections or version.plan.tools):
        return
    names = accounts_needed(catalog, call.identity, version, call.audience)
    connections = [own_connection(catalog, call.identity, call.user_id, name, call.host) for name in names]
    if connections and not call.dry_run and (version.plan.tools or len(version.plan.connections) > 1):
        deadline = Deadline(min(version.definition.timeout_seconds, _REFRESH_AHEAD_SECONDS), call.within)
        for connection in connections:
            if _has_lapsed(connection, deadline):
                raise authorization_required(call.identity, connection.name, call.host)


def _has_lapsed(connection: OpenConnection, deadline: Deadline) -> bool:
    """Refreshes an expired token to find out. Any other failure is left for the step that meets it."""
    assert connection.tokens
    try:
        connection.tokens.current(deadline)
    except Failure as failure:
        return isinstance(failure, AccountNeeded)
    return False
