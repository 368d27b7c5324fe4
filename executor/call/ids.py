"""Ids for calls, requests and approvals."""

import os
import time

_RANDOM_BYTES_PER_ID = 9
_IDS_PER_READ = 256

# Asking the system for random bytes lets another thread take the interpreter, so they are read ahead.
_unused_noise: list[str] = []
os.register_at_fork(after_in_child=_unused_noise.clear)


def new_id() -> str:
    """A version 7 UUID. Ids made close in time sort close together, which keeps the log's indexes compact."""
    milliseconds = f"{time.time_ns() // 1_000_000:012x}"
    noise = _next_noise()
    return f"{milliseconds[:8]}-{milliseconds[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def _next_noise() -> str:
    """Return hexadecimal digits from the system's generator, which no function tool can seed."""
    while True:
        try:
            return _unused_noise.pop()
        except IndexError:
            digits = os.urandom(_RANDOM_BYTES_PER_ID * _IDS_PER_READ).hex(" ", _RANDOM_BYTES_PER_ID)
            _unused_noise.extend(digits.split())
