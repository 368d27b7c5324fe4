"""Refuses, at the start, a set-up on which Toolcrib would seem to work and then break its guarantees."""

import sqlite3
from collections.abc import Callable

from django.core.management import CommandError

from executor.connections.mcp import servers_file
from executor.core.config import config
from executor.storage import pooler, shared_redis
from executor.storage.group_commit import IS_SQLITE

_MIN_SQLITE_VERSION = (3, 35)  # The first with RETURNING, which rate limits and sealing use.


def _old_sqlite() -> str | None:
    if not IS_SQLITE or sqlite3.sqlite_version_info >= _MIN_SQLITE_VERSION:
        return None
    needed = ".".join(map(str, _MIN_SQLITE_VERSION))
    return (
        f"Toolcrib needs SQLite {needed} or newer, and this Python has {sqlite3.sqlite_version}. "
        "Use a Python with a newer SQLite, or set TOOLCRIB_DATABASE_URL to a PostgreSQL database."
    )


def _transaction_pooler() -> str | None:
    if IS_SQLITE or not pooler.shares_sessions():
        return None
    return (
        "TOOLCRIB_DATABASE_URL leads to a pooler in transaction or statement mode, which is not supported: "
        "Toolcrib keeps locks and settings in its sessions. Use session mode, or connect to PostgreSQL itself."
    )


def _redis_cluster() -> str | None:
    for variable, url in {
        "TOOLCRIB_REDIS_URL": config.redis_url,
        "TOOLCRIB_BROKER_URL": config.broker_url,
    }.items():
        if url.startswith(("redis", "unix")) and shared_redis.is_cluster(url):
            return (
                f"{variable} leads to a Redis in cluster mode, which is not supported: "
                "Toolcrib changes several keys in one step. Use a Redis with cluster mode disabled."
            )
    return None


def _unreadable_mcp_servers() -> str | None:
    try:
        servers_file.server_names()
    except servers_file.BadServersFile as problem:
        return str(problem)
    return None


# Each returns why the set-up is not supported and what to do about it, or None.
_CHECKS: tuple[Callable[[], str | None], ...] = (
    _old_sqlite,
    _transaction_pooler,
    _redis_cluster,
    _unreadable_mcp_servers,
)


def check() -> None:
    """Raise CommandError with every reason for which this set-up is not supported."""
    if reasons := [reason for find_reason in _CHECKS if (reason := find_reason())]:
        raise CommandError("\n".join(reasons))
