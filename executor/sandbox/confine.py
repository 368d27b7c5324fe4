"""The second wall: what the operating system refuses a worker, whatever code it runs."""

import contextlib
import ctypes
import os
import platform
import resource
import signal
import struct
import sys
import sysconfig
from pathlib import Path

from executor.sandbox import seccomp

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_SECCOMP_MODE_FILTER = 2
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_FILE_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}  # How many there are; 16 from version 5.


def _checked(function: str, *arguments: int | bytes | None) -> int:
    if sys.platform != "linux":
        raise OSError("it needs Linux")
    result = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(f"the kernel answered: {os.strerror(ctypes.get_errno())}")
    return int(result)


def _landlock_ruleset(time_zones: Path) -> int:
    abi = _checked("syscall", _LANDLOCK_CREATE_RULESET, None, 0, 1)
    files = (1 << _FILE_RIGHTS_BY_ABI.get(abi, 16)) - 1
    tcp, signals_and_sockets = (3 if abi >= 4 else 0), (3 if abi >= 6 else 0)
    handled = struct.pack("QQQ", files, tcp, signals_and_sockets)
    ruleset = _checked("syscall", _LANDLOCK_CREATE_RULESET, handled, len(handled), 0)

    def allow(path: Path, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        _checked("syscall", _LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)

    library = Path(sysconfig.get_path("stdlib"))
    allow(library, _READ_DIR)
    allow(time_zones, _READ_FILE | _READ_DIR)
    for entry in library.iterdir():
        if entry.name not in ("site-packages", "dist-packages") and not entry.is_symlink():
            allow(entry, _READ_FILE)
    return ruleset


class Confinement:
    """Prepared once in the template, so that each worker needs only a few system calls."""

    def __init__(self, time_zones: Path) -> None:
        self.ruleset: int | OSError
        try:
            self.ruleset = _landlock_ruleset(time_zones)
        except OSError as error:
            self.ruleset = error
        self.filter = seccomp.build_filter(platform.machine())

    def enter(self, memory_bytes: int, cpu_seconds: int, keep: int) -> dict[str, str | None]:
        """Confine this process for good, closing all files but `keep`. Says why each missing layer is."""
        with contextlib.suppress(OSError):
            _checked("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            _checked("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
        layers = {
            "no_new_privs": lambda: _checked("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
            "landlock": self._restrict_files,
            "resource_limits": lambda: _limit_resources(memory_bytes, cpu_seconds, keep),
            "seccomp": self._restrict_system_calls,
        }
        missing: dict[str, str | None] = dict.fromkeys(layers)
        for name, apply in layers.items():
            try:
                apply()
            except (OSError, ValueError) as error:
                missing[name] = str(error)
        return missing

    def _restrict_files(self) -> None:
        if isinstance(self.ruleset, OSError):
            raise self.ruleset
        _checked("syscall", _LANDLOCK_RESTRICT_SELF, self.ruleset, 0)

    def _restrict_system_calls(self) -> None:
        if self.filter is None:
            raise OSError("it needs Linux on x86-64 or ARM64")
        instructions = ctypes.create_string_buffer(self.filter)
        program = struct.pack("HP", len(self.filter) // 8, ctypes.addressof(instructions))
        _checked("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def _limit_resources(memory_bytes: int, cpu_seconds: int, keep: int) -> None:
    os.closerange(3, keep)
    os.closerange(keep + 1, 256)
    for limit, amount in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_NOFILE, 32),
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_AS, memory_bytes),  # Last, because macOS may refuse it.
    ):
        resource.setrlimit(limit, (amount, amount))
