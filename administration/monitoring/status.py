"""The state of what Toolcrib depends on."""

from typing import NamedTuple

from django.db import connection

from executor.core.config import config
from executor.sandbox import client
from executor.storage import result_cache

_LAYERS = {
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
    try:
        layers = client.probe_confinement()
    except OSError as error:
        return [ComponentStatus("Sandbox", False, f"Unavailable: {error}.")]
    return [ComponentStatus("RestrictedPython", True, "In force")] + [
        ComponentStatus(
            title, not layers[layer], f"Missing: {layers[layer]}." if layers[layer] else "In force"
        )
        for layer, title in _LAYERS.items()
    ]


def storage_status() -> list[ComponentStatus]:
    if not config.redis_url:
        redis = ComponentStatus("Redis", True, "Not configured, and not needed")
    elif result_cache.is_reachable():
        redis = ComponentStatus("Redis", True, "Holds the cache and the rate limits")
    else:
        redis = ComponentStatus(
            "Redis", False, "Not answering. The cache misses, and limits count in the database."
        )
    return [ComponentStatus("Database", True, connection.display_name), redis]
