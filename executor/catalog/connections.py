"""The connections that this process has opened."""

import functools
import threading

from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.open_connection import OpenConnection
from executor.storage import vault

_opening = threading.Lock()


def open_stored_connection(name: str, kind: str, ciphertext: str) -> OpenConnection:
    """Kept while the connection is unchanged, so that its sockets, token and session outlast a generation."""
    with _opening:  # Calls that came together would otherwise each fetch a token, or start a server.
        return _open_connection(name, kind, ciphertext)


@functools.lru_cache(maxsize=512)
def _open_connection(name: str, kind: str, ciphertext: str) -> OpenConnection:
    return CONNECTION_KINDS[kind].open(name, vault.decrypt_connection(ciphertext))


forget_open_connections = _open_connection.cache_clear
