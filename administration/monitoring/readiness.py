"""Finds out whether this process could take a call, by trying each thing that a call needs."""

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

# A process is ready even if these fail: calls go on without Redis, and long calls wait for the broker.
optional_checks = {"redis", "broker"}

_REUSE_RESULT_SECONDS = 0.5
_CHECK_TIMEOUT_SECONDS = 3
_UNREADY_AFTER_LOST_RECORD_SECONDS = 3
_MIN_FREE_BYTES = 2**20
_TEST_WRITE = f"""
INSERT INTO {RateWindow._meta.db_table} (key, used, ends_at) VALUES ('readiness', 0, ?)
ON CONFLICT (key) DO UPDATE SET ends_at = excluded.ends_at
"""


def _database_is_writable() -> bool:
    write(_TEST_WRITE, time.time() + 60)
    # On a full disk a row may still be overwritten, though none can be added.
    if IS_SQLITE and shutil.disk_usage(settings.DATABASES["default"]["NAME"]).free < _MIN_FREE_BYTES:
        return False
    return seconds_since_lost_record() > _UNREADY_AFTER_LOST_RECORD_SECONDS


def _secret_key_matches() -> bool:
    """Return whether this process has the secret key that the stored data was encrypted with."""
    stored = read(f"SELECT secret_fingerprint FROM {Installation._meta.db_table}")
    return stored == [(vault.fingerprint(settings.SECRET_KEY),)]


def _sandbox_is_usable() -> bool:
    missing = client.probe_confinement()
    return not (config.require_confinement and any(missing.values()))


def _broker_is_reachable() -> bool:
    from executor.background import broker  # Imported here because Celery is slow to load.

    return broker.is_reachable()


class _Probe(threading.Thread):
    """Runs one check on a thread of its own, so that a check that hangs can be counted as failed."""

    def __init__(self, check: Callable[[], bool]) -> None:
        super().__init__(name="probe", daemon=True)
        self.check = check
        self.passed = False
        self.started_at = time.monotonic()
        self.start()

    def run(self) -> None:
        with contextlib.suppress(DatabaseError, OSError):
            self.passed = self.check()

    def is_stale(self) -> bool:
        return not self.is_alive() and time.monotonic() - self.started_at >= _REUSE_RESULT_SECONDS


_CHECKS = {
    "database": _database_is_writable,
    "secret_key": _secret_key_matches,
    "sandbox": _sandbox_is_usable,
}
if config.redis_url:
    _CHECKS["redis"] = result_cache.is_reachable
if config.broker_url:
    _CHECKS["broker"] = _broker_is_reachable

_probes: dict[str, _Probe] = {}
_lock = threading.Lock()


def run_checks() -> dict[str, bool]:
    """Return whether each check passes. Anyone may ask without a key, so a recent result is reused."""
    with _lock:
        for name, check in _CHECKS.items():
            if name not in _probes or _probes[name].is_stale():
                _probes[name] = _Probe(check)
        probes = dict(_probes)
    for probe in probes.values():
        probe.join(probe.started_at + _CHECK_TIMEOUT_SECONDS - time.monotonic())
    results = {name: probe.passed for name, probe in probes.items()}
    if not results["database"]:
        del results["secret_key"]  # The key cannot be checked without the database.
    return results | {"accepting": not concurrency.draining.is_set()}
