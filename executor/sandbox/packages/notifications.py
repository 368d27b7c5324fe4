"""Receives and answers seccomp's notifications, each of which is a system call that waits for the supervisor."""

import contextlib
import fcntl
import os
import struct
from typing import NamedTuple

from executor.sandbox.packages import seccomp

# From linux/seccomp.h.
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_CONTINUE = 1


class SystemCall(NamedTuple):
    """Only the registers are given. The caller's memory could change between a check and the call."""

    id: int
    thread_id: int
    name: str
    arguments: list[int]


class ProcessStatus(NamedTuple):
    process_id: int
    threads: int
    address_space: int


def status_of(thread_id: int) -> ProcessStatus:
    """Ask the kernel about the process that a thread belongs to. Raises OSError if it has ended."""
    with open(f"/proc/{thread_id}/status", "rb") as file:
        fields = dict(line.split()[:2] for line in file if line.startswith((b"Tgid", b"Threads", b"VmSize")))
    if b"VmSize:" not in fields:
        raise ProcessLookupError
    return ProcessStatus(int(fields[b"Tgid:"]), int(fields[b"Threads:"]), int(fields[b"VmSize:"]) * 1024)


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.names = {number: name for name, number in seccomp.call_numbers().items()}

    def receive(self) -> SystemCall | None:
        """Return None if the caller was killed meanwhile."""
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, buffer)
        except FileNotFoundError:
            return None
        call_id, thread_id, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return SystemCall(call_id, thread_id, self.names[number], arguments)

    def answer(self, call: SystemCall, error_number: int) -> None:
        """Make the call fail with this error, or let it go on if that is 0."""
        with contextlib.suppress(FileNotFoundError):
            response = _RESPONSE.pack(call.id, 0, -error_number, 0 if error_number else _CONTINUE)
            fcntl.ioctl(self.descriptor, _SEND, response)

    def close(self) -> None:
        os.close(self.descriptor)
