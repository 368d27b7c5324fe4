"""Confines a worker's process with Landlock, seccomp and resource limits, whatever code it runs."""

import contextlib
import ctypes
import os
import platform
import resource
import signal
import struct
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from executor.sandbox import seccomp

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

LAYERS = ("no_new_privs", "landlock", "resource_limits", "seccomp")

# From linux/prctl.h and linux/seccomp.h.
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2

# Landlock's system calls, and constants from linux/landlock.h.
_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_ADD_RULE = 445
_LANDLOCK_RESTRICT_SELF = 446
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
_BIND_AND_CONNECT_TCP = 0b11  # From ABI version 4.
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11  # From ABI version 6.
_FILE_RIGHT_COUNT_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}  # From version 5 there are 16.


def call_libc(function: str, *arguments: int | bytes | None) -> int:
    return _prepared(function, *arguments)()


def _prepared(function: str, *arguments: int | bytes | None) -> Callable[[], int]:
    """Return a call to the C library, which raises OSError if it fails."""
    if sys.platform != "linux":
        return _failing("it needs Linux")
    in_library = getattr(_libc, function)
    converted = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]

    def call() -> int:
        result: int = in_library(*converted)
        if result < 0:
            raise OSError(f"the kernel answered: {os.strerror(ctypes.get_errno())}")
        return result

    return call


def _failing(reason: str) -> Callable[[], int]:
    def fail() -> int:
        raise OSError(reason)

    return fail


class Ruleset:
    """A Landlock ruleset, which denies every file, port and signal until `allow` is called. Raises OSError."""

    def __init__(self) -> None:
        abi = call_libc("syscall", _LANDLOCK_CREATE_RULESET, None, 0, _CREATE_RULESET_VERSION)
        # Landlock denies each right that a ruleset handles, except where a rule allows it.
        self.file_rights = (1 << _FILE_RIGHT_COUNT_BY_ABI.get(abi, 16)) - 1
        network_rights = _BIND_AND_CONNECT_TCP if abi >= 4 else 0
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0
        handled = struct.pack("QQQ", self.file_rights, network_rights, scopes)
        self.descriptor = call_libc("syscall", _LANDLOCK_CREATE_RULESET, handled, len(handled), 0)

    def allow(self, path: Path, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", rights & self.file_rights, descriptor)
        call_libc("syscall", _LANDLOCK_ADD_RULE, self.descriptor, _RULE_PATH_BENEATH, rule, 0)
        os.close(descriptor)


def standard_ruleset(time_zones: Path) -> Ruleset:
    """Return a ruleset that allows reading the standard library and the time zones, and nothing else."""
    ruleset = Ruleset()
    library = Path(sysconfig.get_path("stdlib"))
    ruleset.allow(library, READ_DIR)
    ruleset.allow(time_zones, READ_FILE | READ_DIR)
    for entry in library.iterdir():
        if entry.name not in ("site-packages", "dist-packages") and not entry.is_symlink():
            ruleset.allow(entry, READ_FILE)
    return ruleset


def enforce_ruleset(descriptor: int) -> None:
    call_libc("syscall", _LANDLOCK_RESTRICT_SELF, descriptor, 0)


def apply_layers(layers: dict[str, Callable[[], object]]) -> dict[str, str | None]:
    """Return a map from each layer to why it is missing, or to None if it is now in force."""
    missing: dict[str, str | None] = dict.fromkeys(layers)
    for name, apply in layers.items():
        try:
            apply()
        except (OSError, ValueError) as error:
            missing[name] = str(error)
    return missing


class Confinement:
    """The rules for a worker. The template prepares them, since each page that a worker touches must be copied."""

    def __init__(self, time_zones: Path, memory_bytes: int) -> None:
        with contextlib.suppress(OSError):
            call_libc("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)  # Workers inherit this and the next.
        self.missing = apply_layers(
            {"no_new_privs": lambda: call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)}
        )
        self.memory_bytes = memory_bytes
        self.die_with_parent = _prepared("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        try:
            ruleset = standard_ruleset(time_zones).descriptor
            self.restrict_files = _prepared("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
        except OSError as error:
            self.restrict_files = _failing(str(error))
        if instructions := seccomp.build_filter(platform.machine()):
            self.filter = ctypes.create_string_buffer(instructions)  # The program holds only its address.
            count = len(instructions) // seccomp.INSTRUCTION.size
            program = struct.pack("HP", count, ctypes.addressof(self.filter))
            self.restrict_system_calls = _prepared(
                "prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0
            )
        else:
            self.restrict_system_calls = _failing("it needs Linux on x86-64 or ARM64")

    def enter(self, cpu_seconds: int, keep_descriptor: int) -> dict[str, str | None]:
        """Confine this process for good, and close all its files but the standard streams and
        `keep_descriptor`.

        Return a map from each layer to why it is missing, or to None if it is in force.
        """
        with contextlib.suppress(OSError):
            self.die_with_parent()
        return self.missing | apply_layers(
            {
                "landlock": self.restrict_files,
                "resource_limits": lambda: _limit_resources(self.memory_bytes, cpu_seconds, keep_descriptor),
                "seccomp": self.restrict_system_calls,
            }
        )


def _limit_resources(memory_bytes: int, cpu_seconds: int, keep_descriptor: int) -> None:
    os.closerange(3, keep_descriptor)
    os.closerange(keep_descriptor + 1, 256)
    for limit, amount in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_NOFILE, 32),
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_AS, memory_bytes),  # This comes last, because macOS may refuse it.
    ):
        resource.setrlimit(limit, (amount, amount))
