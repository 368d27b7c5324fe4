"""Confines an environment's template. Its workers inherit all of it, and add a ruleset that leaves them one folder."""

import contextlib
import ctypes
import functools
import importlib
import os
import resource
import signal
import socket
import struct
import sys
import sysconfig
from pathlib import Path

from executor.sandbox import confine
from executor.sandbox.confine import READ_DIR, READ_FILE, Ruleset, call_libc
from executor.sandbox.packages import seccomp
from executor.sandbox.seccomp import INSTRUCTION

MAX_DESCRIPTORS = 128
IMPORT_MEMORY_BYTES = 4 * 2**30  # Address space, of which libraries reserve far more than they use.

# From linux/landlock.h.
_WRITE_FILE = 1 << 1
_REMOVE_DIR = 1 << 4
_REMOVE_FILE = 1 << 5
_MAKE_DIR = 1 << 7
_MAKE_REGULAR_FILE = 1 << 8
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_READ = READ_FILE | READ_DIR
# Links are left out, so the supervisor can empty a folder without being led out of it.
_USE_FOLDER = (
    _READ | _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REGULAR_FILE | _MOVE | _TRUNCATE
)

# From linux/seccomp.h.
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3

_SYSTEM_PATHS = {
    "/dev/null": READ_FILE | _WRITE_FILE,
    "/dev/urandom": READ_FILE,
    "/etc/ld.so.cache": READ_FILE,
    "/usr/share/zoneinfo": _READ,
}


@functools.cache
def time_zones() -> Path:
    return Path(importlib.import_module("tzdata").__path__[0])


@functools.cache
def _library_folders() -> set[Path]:
    """Return the folders of the C library and of Python's own shared libraries."""
    mapped = [Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()]
    folders = {path.parent for path in mapped if path.name.startswith(("libc.", "libc-", "ld-", "libz."))}
    return {folder for folder in (*folders, Path(sys.base_prefix, "lib")) if folder.is_dir()}


def _allow_shared_paths(ruleset: Ruleset, packages: Path, temporary_folder: Path) -> None:
    ruleset.allow(packages, _READ)
    ruleset.allow(temporary_folder, _USE_FOLDER)
    for path, rights in _SYSTEM_PATHS.items():
        with contextlib.suppress(FileNotFoundError):
            ruleset.allow(Path(path), rights)


def worker_ruleset(packages: Path, temporary_folder: Path) -> Ruleset:
    """Return what a worker adds. It names whole folders to be quick, and the template's rules narrow them."""
    ruleset = Ruleset()
    _allow_shared_paths(ruleset, packages, temporary_folder)
    for folder in (Path(sysconfig.get_path("stdlib")), time_zones(), *_library_folders()):
        ruleset.allow(folder, _READ)
    return ruleset


def confine_template(
    packages: Path, temporary_folder: Path, memory_bytes: int, disk_bytes: int, supervisor: socket.socket
) -> dict[str, str | None]:
    """Confine this process for good. Return a map from each layer to why it is missing, or to None.

    It sends the supervisor one byte, with the descriptor of seccomp's listener if there is one.
    """
    listeners = []

    def restrict_files() -> None:
        ruleset = confine.standard_ruleset(time_zones())
        _allow_shared_paths(ruleset, packages, temporary_folder)
        for folder in _library_folders():
            for library in folder.glob("*.so*"):
                if os.path.isfile(library):
                    ruleset.allow(library, READ_FILE)
        confine.enforce_ruleset(ruleset.descriptor)
        os.close(ruleset.descriptor)

    def limit_resources() -> None:
        for limit, amount in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_FSIZE, disk_bytes),
            (resource.RLIMIT_NOFILE, MAX_DESCRIPTORS),
            (resource.RLIMIT_AS, IMPORT_MEMORY_BYTES + memory_bytes),
        ):
            resource.setrlimit(limit, (amount, amount))

    with contextlib.suppress(OSError):
        die_with_parent()
        call_libc("prctl", confine.PR_SET_DUMPABLE, 0, 0, 0, 0)
    missing = confine.apply_layers(
        {
            "no_new_privs": lambda: call_libc("prctl", confine.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
            "landlock": restrict_files,
            "resource_limits": limit_resources,
            "seccomp_notifications": lambda: listeners.append(
                _install_filter(seccomp.supervised_calls_filter(), _NEW_LISTENER)
            ),
        }
    )
    socket.send_fds(supervisor, [b"L"], listeners)
    for listener in listeners:
        os.close(listener)
    return missing | confine.apply_layers(
        {"seccomp": lambda: _install_filter(seccomp.allowed_calls_filter())}
    )


def die_with_parent() -> None:
    call_libc("prctl", confine.PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _install_filter(program: bytes, flags: int = 0) -> int:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // INSTRUCTION.size, ctypes.addressof(instructions))
    return call_libc("syscall", seccomp.call_numbers()["seccomp"], _SET_MODE_FILTER, flags, header)
