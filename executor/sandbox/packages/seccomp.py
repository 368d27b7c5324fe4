"""The system calls that an environment's template and workers may make, and those that need the supervisor's leave."""

import errno
import os
import platform
import signal
import socket
import termios
from typing import NamedTuple

from executor.sandbox import confine, seccomp
from executor.sandbox.seccomp import ALLOW, DENY, Instruction

# Each call's number on x86-64 and on ARM64, as in the plain worker's table.
_ALSO_ALLOWED: dict[str, tuple[int, int | None]] = {
    "poll": (7, None),
    "pwrite64": (18, 68),
    "readv": (19, 65),
    "access": (21, None),
    "pipe": (22, None),
    "select": (23, None),
    "dup": (32, 23),
    "dup2": (33, None),
    "recvmsg": (47, 212),
    "getsockname": (51, 204),
    "getsockopt": (55, 209),
    "clone": (56, 220),
    "fork": (57, None),
    "wait4": (61, 260),
    "uname": (63, 160),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
    "ftruncate": (77, 46),
    "getcwd": (79, 17),
    "chdir": (80, 49),
    "rename": (82, None),
    "rmdir": (84, None),
    "unlink": (87, None),
    "readlink": (89, None),
    "getrusage": (98, 165),
    "sysinfo": (99, 179),
    "times": (100, 153),
    "getuid": (102, 174),
    "getgid": (104, 176),
    "geteuid": (107, 175),
    "getegid": (108, 177),
    "time": (201, None),
    "sched_getaffinity": (204, 123),
    "epoll_wait": (232, None),
    "epoll_ctl": (233, 21),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "readlinkat": (267, 78),
    "faccessat": (269, 48),
    "pselect6": (270, 72),
    "ppoll": (271, 73),
    "set_robust_list": (273, 99),
    "epoll_pwait": (281, 22),
    "eventfd2": (290, 19),
    "epoll_create1": (291, 20),
    "dup3": (292, 24),
    "pipe2": (293, 59),
    "getcpu": (309, 168),
    "rseq": (334, 293),
    "faccessat2": (439, 439),
    "landlock_restrict_self": (446, 446),
}
_NUMBERS = {
    **seccomp.ALLOWED,
    **_ALSO_ALLOWED,
    "open": (2, None),
    "ioctl": (16, 29),
    "socketpair": (53, 199),
    "fcntl": (72, 25),
    "mkdir": (83, None),
    "prctl": (157, 167),
    "openat": (257, 56),
    "mkdirat": (258, 34),
    "prlimit64": (302, 261),
    "seccomp": (317, 277),
    "clone3": (435, 435),
}

_AND = 0x54
_NOTIFY = Instruction(seccomp.RETURN, 0x7FC00000)
_NOT_IMPLEMENTED = Instruction(seccomp.RETURN, 0x00050000 | errno.ENOSYS)

_MAP_SHARED = 1
_MAP_ANONYMOUS = 0x20
_O_TMPFILE = 0o20000000
_ACCESS_MODE = 3
# To duplicate, to read and set flags, and to lock. F_SETOWN could signal another process.
_FCNTL_COMMANDS = (0, 1, 2, 3, 4, 5, 6, 7, 1030)


class _Argument(NamedTuple):
    """The condition that the bits of an argument under `mask` equal `value`."""

    position: int
    value: int
    mask: int = 0xFFFFFFFF
    upper_half: bool = False


class _Rule(NamedTuple):
    call: str
    action: Instruction
    conditions: tuple[_Argument, ...] = ()


def _allow(call: str, *conditions: _Argument) -> _Rule:
    return _Rule(call, ALLOW, conditions)


def allowed_calls_filter() -> bytes:
    """Return the filter that refuses all but the listed calls. The first rule that matches decides."""
    rules = [
        # Shared memory outlives its mapping, so it would escape the memory limit.
        _Rule("mmap", DENY, (_Argument(3, _MAP_SHARED | _MAP_ANONYMOUS, _MAP_SHARED | _MAP_ANONYMOUS),)),
        *map(_allow, (*seccomp.ALLOWED, *_ALSO_ALLOWED)),
        # A filter cannot read this call's flags. With this answer, the C library falls back to clone.
        _Rule("clone3", _NOT_IMPLEMENTED),
        *(_allow("fcntl", _Argument(1, command)) for command in _FCNTL_COMMANDS),
        *(_allow("ioctl", _Argument(1, request)) for request in (termios.FIOCLEX, termios.FIONBIO)),
        # asyncio needs such a pair. Unlike a pair of datagram sockets, it can address nothing else.
        _allow("socketpair", _Argument(0, socket.AF_UNIX), _Argument(1, socket.SOCK_STREAM, 0xF)),
        _allow("prctl", _Argument(0, confine.PR_SET_PDEATHSIG), _Argument(1, signal.SIGKILL)),
        # It may read its own limits.
        _allow("prlimit64", _Argument(0, 0), _Argument(2, 0), _Argument(2, 0, upper_half=True)),
        # The supervisor could not empty a folder that is closed to its owner.
        _allow("mkdir", _Argument(1, 0o700, 0o700)),
        _allow("mkdirat", _Argument(2, 0o700, 0o700)),
    ]
    for call, flags in (("open", 1), ("openat", 2)):
        # Before Linux 6.2, Landlock lets O_TRUNC empty a file that is not opened for writing.
        rules.append(_allow(call, _Argument(flags, 0, os.O_TRUNC)))
        rules += [_allow(call, _Argument(flags, mode, _ACCESS_MODE)) for mode in (os.O_WRONLY, os.O_RDWR)]
    return _build(rules, otherwise=DENY)


def supervised_calls_filter() -> bytes:
    """Return the filter that makes some calls wait for the supervisor. A refusal by the other filter wins."""
    always = ("clone", "fork", "landlock_restrict_self", "mkdir", "mkdirat", "write", "pwrite64", "mremap")
    rules = [_Rule(call, _NOTIFY) for call in always]
    rules.append(_Rule("mmap", _NOTIFY, (_Argument(3, _MAP_SHARED, _MAP_SHARED),)))
    for call, flags in (("open", 1), ("openat", 2)):
        rules += [_Rule(call, _NOTIFY, (_Argument(flags, flag, flag),)) for flag in (os.O_CREAT, _O_TMPFILE)]
    return _build(rules, otherwise=ALLOW)


def call_numbers() -> dict[str, int]:
    """Return the numbers of the calls that this machine has. Raises OSError if it is not supported."""
    if platform.system() != "Linux" or platform.machine() not in seccomp.MACHINES:
        raise OSError("it needs Linux on x86-64 or ARM64")
    index = seccomp.MACHINES[platform.machine()].number_index
    return {name: number for name, numbers in _NUMBERS.items() if (number := numbers[index]) is not None}


def _build(rules: list[_Rule], otherwise: Instruction) -> bytes:
    numbers = call_numbers()
    program = [
        Instruction(seccomp.LOAD, seccomp.ARCHITECTURE_OFFSET),
        Instruction(seccomp.IF_EQUAL, seccomp.MACHINES[platform.machine()].audit_arch, skip_if_true=1),
        seccomp.KILL,
    ]
    for rule in rules:
        if rule.call in numbers:
            steps = [rule.action]
            for argument in rule.conditions:
                offset = seccomp.ARGUMENTS_OFFSET + 8 * argument.position + 4 * argument.upper_half
                steps[:0] = [
                    Instruction(seccomp.LOAD, offset),
                    Instruction(_AND, argument.mask),
                    Instruction(seccomp.IF_EQUAL, argument.value, skip_if_false=len(steps)),
                ]
            program += [
                Instruction(seccomp.LOAD, seccomp.NUMBER_OFFSET),
                Instruction(seccomp.IF_EQUAL, numbers[rule.call], skip_if_false=len(steps)),
                *steps,
            ]
    return seccomp.assemble([*program, otherwise])
