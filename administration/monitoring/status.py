"""The state of the database, Redis and each layer of the sandbox, in words for an operator."""

from typing import NamedTuple

from django.db import connection

from executor.core.config import config
from executor.sandbox import client
from executor.storage import redis_results
from executor.storage.shared_redis import RedisDown

_SANDBOX_LAYER_TITLES = {
    "resource_limits": "Memory and CPU limits",
    "no_new_privs": "No new privileges",
    "landlock": "Landlock (files)",
    "seccomp": "seccomp (system calls)",
}


class ComponentStatus(NamedTuple):
    name: str
    healthy: bool
    note: str


def sandbox_status() -> list[ComponentStatus]:
    """Ask a sandbox worker which layers of confinement are in force on this machine."""
    try:
        problems = client.probe_confinement()
    except OSError as error:
        return [ComponentStatus("Sandbox", healthy=False, note=f"Unavailable: {error}.")]
    statuses = [ComponentStatus("RestrictedPython", healthy=True, note="In force")]
    for layer, title in _SANDBOX_LAYER_TITLES.items():
        if problems[layer]:
            statuses.append(ComponentStatus(title, healthy=False, note=f"Missing: {problems[layer]}."))
        else:
            statuses.append(ComponentStatus(title, healthy=True, note="In force"))
    return statuses


def storage_status() -> list[ComponentStatus]:
    return [ComponentStatus("Database", healthy=True, note=connection.display_name), _redis_status()]


def _redis_status() -> ComponentStatus:
    if not config.redis_url:
        return ComponentStatus("Redis", healthy=True, note="Not configured, and not needed")
    try:
        if redis_results.reports_its_memory():
            return ComponentStatus("Redis", healthy=True, note="Holds the cache and the rate limits")
        note = "Refuses the INFO command. No result is cached, since results could push out the rate limits."
    except RedisDown:
        note = "Not answering. The cache misses, and limits count in the database."
    return ComponentStatus("Redis", healthy=False, note=note)
