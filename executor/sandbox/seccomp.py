"""The system calls that a worker may make, as a BPF program. Any other fails with EPERM."""

import errno
import os
import struct

# Numbers on x86-64, then on ARM64.
_ALLOWED = {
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
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Allowed only while one argument has none of some bits: numbers, the argument's position, the bits.
_CONDITIONAL = {
    "open": ((2, None), 1, _WRITING),
    "openat": ((257, 56), 2, _WRITING),
    "fcntl": ((72, 25), 1, 0xFFFFFFFC),  # Commands 0 to 3. F_SETOWN could signal another process.
}
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # Offsets in struct seccomp_data.
_ALLOW, _DENY, _KILL = (
    (_RETURN, 0, 0, 0x7FFF0000),
    (_RETURN, 0, 0, 0x50000 | errno.EPERM),
    (_RETURN, 0, 0, 1 << 31),
)


def build_filter(machine: str) -> bytes | None:
    if machine not in _MACHINES:
        return None
    column, architecture = _MACHINES[machine]
    # Each instruction is: operation, how many to skip if true, how many if false, operand.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _KILL, (_LOAD, 0, 0, _NUMBER)]
    for numbers in _ALLOWED.values():
        if (number := numbers[column]) is not None:
            program += [(_IF_EQUAL, 0, 1, number), _ALLOW]
    for numbers, position, bits in _CONDITIONAL.values():
        if (number := numbers[column]) is not None:
            argument = (_LOAD, 0, 0, _ARGUMENTS + 8 * position)
            program += [(_IF_EQUAL, 0, 4, number), argument, (_IF_ANY_BIT, 0, 1, bits), _DENY, _ALLOW]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, _DENY])
