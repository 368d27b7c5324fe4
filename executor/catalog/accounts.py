"""Which connections take each person's own account, and those accounts as this process has loaded them."""

import functools
import threading
import time
from typing import NamedTuple

from executor.catalog.canaries import Audience
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.kinds.base import account_recipient
from executor.connections.open_connection import OpenConnection
from executor.storage import vault
from registry.identity import Identity
from registry.models import ConnectedAccount, Connection

_opening = threading.Lock()


class OpenAccount(NamedTuple):
    id: str
    ends_at: float | None
    connection: OpenConnection


def personal_connections(catalog: Catalog) -> frozenset[str]:
    return catalog.remember(("personal connections",), _load_personal_connections)


def accounts_needed(
    catalog: Catalog, identity: Identity, version: CompiledVersion, audience: Audience | None
) -> list[str]:
    """Names the personal connections that this tool declares, or any that it can lead to."""
    plan = version.plan
    if not ((plan.connections or plan.tools) and (personal := personal_connections(catalog))):
        return []
    plans = [plan, *(entry.version.plan for entry in catalog.reachable(identity, version, audience).values())]
    return sorted({name for each in plans for name in each.connections if name in personal})


def account_of(catalog: Catalog, identity: Identity, connection_name: str) -> OpenAccount | None:
    """The caller's account, if they have one that has not lapsed. It does not check whom a call acts for."""
    if identity.caller_id is None:
        return None
    key = ("account", identity.unique_scope, connection_name)
    account = catalog.remember(key, functools.partial(_load_account, identity, connection_name))
    return account if account and (account.ends_at is None or account.ends_at > time.time()) else None


def _load_personal_connections() -> frozenset[str]:
    rows = Connection.objects.values_list("name", "shown")
    return frozenset(name for name, shown in rows if account_recipient(shown))


def _load_account(identity: Identity, name: str) -> OpenAccount | None:
    accounts = ConnectedAccount.objects.select_related("connection").filter(connection__name=name)
    assert identity.created_at
    account = accounts.filter(caller=identity.caller_id, caller__created_at=identity.created_at).first()
    if account is None or account.has_lapsed:
        return None
    stored = account.connection
    # A restore can bring back an address other than the one that the person connected to.
    if account.recipient != account_recipient(stored.shown):
        return None
    with _opening:
        return OpenAccount(account.id, account.ends_at, _open(name, stored.kind, stored.sealed, account.id))


@functools.lru_cache(maxsize=4096)
def _open(name: str, kind: str, ciphertext: str, account_id: str) -> OpenConnection:
    """Kept while the connection and the account are unchanged, so that a session outlasts a generation."""
    return CONNECTION_KINDS[kind].open_for_account(name, vault.decrypt_connection(ciphertext), account_id)
