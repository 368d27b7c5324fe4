"""Whether this process could take a call now, found by trying what a call needs."""

import contextlib
import shutil
import threading
import time
from collections.abc import Callable

from django.conf import settings
from django.db import Error as DatabaseError

from executor.core.config import config
from executor.limits import concurrency
from executor.sandbox import client
from executor.storage import result_cache, vault
from executor.storage.group_commit import IS_SQLITE, read, write
from executor.telemetry.lost_records import seconds_since_lost_record
from registry.models import Installation, RateWindow

optional_checks = {"redis", "broker"}  # Calls go on without the one, and long calls wait for the other.
_FRESH_SECONDS, _PATIENCE_SECONDS, _DISTRUST_SECONDS = 0.5, 3, 3
_LEAST_FREE_BYTES = 2**20
_WRITE = f"""
INSERT INTO {RateWindow._meta.db_table} (key, used, ends_at) VALUES ('readiness', 0, ?)
ON CONFLICT (key) DO UPDATE SET ends_at = excluded.ends_at
"""


def _database() -> bool:
    write(_WRITE, time.time() + 60)
    # On a full disk a row may still be overwritten, though none can be added.
    if IS_SQLITE and shutil.disk_usage(settings.DATABASES["default"]["NAME"]).free < _LEAST_FREE_BYTES:
        return False
    return seconds_since_lost_record() > _DISTRUST_SECONDS


def _secret_key() -> bool:
    stored = read(f"SELECT secret_fingerprint FROM {Installation._meta.db_table}")
    return stored == [(vault.fingerprint(settings.SECRET_KEY),)]


def _sandbox() -> bool:
    missing = client.probe_confinement()
    return not (config.require_confinement and any(missing.values()))


def _broker() -> bool:
    from executor.background import broker  # Celery is heavy.

    return broker.is_reachable()


class _Probe(threading.Thread):
    """On a thread, so that what hangs counts as failing."""

    def __init__(self, check: Callable[[], bool]) -> None:
        super().__init__(name="probe", daemon=True)
        self.check, self.passed, self.began = check, False, time.monotonic()
        self.start()

    def run(self) -> None:
        with contextlib.suppress(DatabaseError, OSError):
            self.passed = self.check()


_CHECKS = {"database": _database, "secret_key": _secret_key, "sandbox": _sandbox}
_CHECKS |= {"redis": result_cache.is_reachable} if config.redis_url else {}
_CHECKS |= {"broker": _broker} if config.broker_url else {}
_probes: dict[str, _Probe] = {}
_lock = threading.Lock()


def run_checks() -> dict[str, bool]:
    """Anyone may ask, so each is tried at most twice a second."""
    with _lock:
        for name, check in _CHECKS.items():
            last = _probes.get(name)
            if last is None or not (last.is_alive() or last.began > time.monotonic() - _FRESH_SECONDS):
                _probes[name] = _Probe(check)
        probes = dict(_probes)
    for probe in probes.values():
        probe.join(probe.began + _PATIENCE_SECONDS - time.monotonic())
    found = {name: probe.passed for name, probe in probes.items()}
    if not found["database"]:
        del found["secret_key"]  # Which cannot be known then.
    return found | {"accepting": not concurrency.draining.is_set()}
