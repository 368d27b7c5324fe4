"""Messages between the server and a worker: a length, then that many bytes of JSON."""

import select
import socket
import struct
from collections.abc import Callable

from executor.core.deadline import Deadline

_LENGTH = struct.Struct("!I")
_SLICE_MICROSECONDS = 200_000


class FrameTooLarge(ValueError):
    pass


class Channel:
    """Python's socket timeouts cost three system calls an operation, and each hands over the interpreter.

    So the socket blocks, and the kernel wakes it now and then to look at the deadline.
    """

    def __init__(self, connection: socket.socket, *, with_deadlines: bool = False) -> None:
        self.connection = connection
        self.unread = bytearray()
        self.on_silence: Callable[[], None] | None = None
        if with_deadlines:
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", 0, _SLICE_MICROSECONDS))

    def send(self, body: bytes, deadline: Deadline | None = None) -> None:
        unsent = memoryview(_LENGTH.pack(len(body)) + body)
        while unsent:
            if deadline:
                self._mind(deadline, select.POLLOUT)
            try:
                unsent = unsent[self.connection.send(unsent) :]
            except BlockingIOError:
                continue

    def receive(self, limit: int, deadline: Deadline | None = None) -> bytearray:
        unread = self.unread
        while len(unread) < _LENGTH.size:
            self._read(deadline)
        (length,) = _LENGTH.unpack_from(unread)
        if length > limit:
            raise FrameTooLarge
        end = _LENGTH.size + length
        while len(unread) < end:
            self._read(deadline)
        body = unread[_LENGTH.size : end]
        del unread[:end]
        return body

    def close(self) -> None:
        self.connection.close()
        self.on_silence = None  # Which may refer back to this.

    def _read(self, deadline: Deadline | None) -> None:
        if deadline:
            self._mind(deadline, select.POLLIN)
        try:
            received = self.connection.recv(65536 if self.unread else 1024)  # Most are short, and this waits.
        except BlockingIOError:
            if self.on_silence:
                self.on_silence()
            return
        if not received:
            raise EOFError
        self.unread += received

    def _mind(self, deadline: Deadline, event: int) -> None:
        """In the last slice before the deadline, wait exactly."""
        if (remaining := deadline.remaining()) < _SLICE_MICROSECONDS / 1e6:
            poller = select.poll()
            poller.register(self.connection, event)
            if not poller.poll(remaining * 1000):
                raise TimeoutError
