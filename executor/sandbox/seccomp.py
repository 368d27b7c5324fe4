"""The system calls that a worker may make, as a BPF program. Any other fails with EPERM."""

import errno
import os
import struct
from typing import NamedTuple

# Each call's number on x86-64 and on ARM64, or None where the architecture lacks it.
ALLOWED = {
    "read": (0, 63),
    "write": (1, 64),
    "close": (3, 57),
    "stat": (4, None),
    "fstat": (5, 80),
    "lstat": (6, None),
    "lseek": (8, 62),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "brk": (12, 214),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "pread64": (17, 67),
    "sched_yield": (24, 124),
    "mremap": (25, 216),
    "madvise": (28, 233),
    "nanosleep": (35, 101),
    "getpid": (39, 172),
    "sendto": (44, 206),  # The only socket is the connected one to the server.
    "recvfrom": (45, 207),
    "exit": (60, 93),
    "gettimeofday": (96, 169),
    "sigaltstack": (131, 132),
    "gettid": (186, 178),
    "futex": (202, 98),
    "getdents64": (217, 61),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "clock_getres": (229, 114),
    "clock_nanosleep": (230, 115),
    "exit_group": (231, 94),
    "newfstatat": (262, 79),
    "getrandom": (318, 278),
    "statx": (332, 291),
}


class _ConditionalCall(NamedTuple):
    """A system call that is allowed only if one of its arguments has none of the forbidden bits."""

    numbers: tuple[int, int | None]
    argument_index: int
    forbidden_bits: int


class _Machine(NamedTuple):
    number_index: int  # Which of a call's two numbers applies.
    audit_arch: int  # The kernel's AUDIT_ARCH_ constant.


class Instruction(NamedTuple):
    operation: int
    operand: int
    skip_if_true: int = 0
    skip_if_false: int = 0


_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CONDITIONAL = {
    "open": _ConditionalCall((2, None), argument_index=1, forbidden_bits=_WRITE_FLAGS),
    "openat": _ConditionalCall((257, 56), argument_index=2, forbidden_bits=_WRITE_FLAGS),
    # Only commands 0 to 3 are allowed, because F_SETOWN could signal another process.
    "fcntl": _ConditionalCall((72, 25), argument_index=1, forbidden_bits=0xFFFFFFFC),
}
MACHINES = {"x86_64": _Machine(0, 0xC000003E), "aarch64": _Machine(1, 0xC00000B7)}

INSTRUCTION = struct.Struct("HBBI")  # struct sock_filter.

# BPF operations.
LOAD = 0x20
IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
RETURN = 0x06

# Offsets in struct seccomp_data.
NUMBER_OFFSET = 0
ARCHITECTURE_OFFSET = 4
ARGUMENTS_OFFSET = 16

ALLOW = Instruction(RETURN, 0x7FFF0000)
DENY = Instruction(RETURN, 0x00050000 | errno.EPERM)
KILL = Instruction(RETURN, 0x80000000)


def build_filter(machine_name: str) -> bytes | None:
    """Return the program for a machine as `platform.machine` names it, or None if it is not supported."""
    machine = MACHINES.get(machine_name)
    if machine is None:
        return None
    program = [
        Instruction(LOAD, ARCHITECTURE_OFFSET),
        Instruction(IF_EQUAL, machine.audit_arch, skip_if_true=1),
        KILL,
        Instruction(LOAD, NUMBER_OFFSET),
    ]
    for numbers in ALLOWED.values():
        if (number := numbers[machine.number_index]) is not None:
            program += [Instruction(IF_EQUAL, number, skip_if_false=1), ALLOW]
    for call in _CONDITIONAL.values():
        if (number := call.numbers[machine.number_index]) is not None:
            check = [
                Instruction(LOAD, ARGUMENTS_OFFSET + 8 * call.argument_index),
                Instruction(_IF_ANY_BIT, call.forbidden_bits, skip_if_false=1),
                DENY,
                ALLOW,
            ]
            program += [Instruction(IF_EQUAL, number, skip_if_false=len(check)), *check]
    return assemble([*program, DENY])


def assemble(program: list[Instruction]) -> bytes:
    return b"".join(
        INSTRUCTION.pack(step.operation, step.skip_if_true, step.skip_if_false, step.operand)
        for step in program
    )
