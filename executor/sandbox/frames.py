"""The frames that the server and a worker exchange: a length, and then that many bytes of JSON."""

import select
import socket
import struct
from collections.abc import Callable

from executor.core.deadline import Deadline

_LENGTH = struct.Struct("!I")
_SOCKET_TIMEOUT_MICROSECONDS = 200_000


class FrameTooLarge(ValueError):
    pass


class Channel:
    """Sends and receives frames on a socket.

    Python's own socket timeouts cost three system calls for each operation, and each of them releases the GIL.
    So the socket blocks, and a timeout in the kernel wakes it now and then to check the deadline.
    """

    def __init__(self, connection: socket.socket, *, with_deadlines: bool = False) -> None:
        self.connection = connection
        self.unread = bytearray()
        self.on_slow_read: Callable[[], None] | None = None  # Called at each of the kernel's timeouts.
        if with_deadlines:
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                connection.setsockopt(
                    socket.SOL_SOCKET, option, struct.pack("ll", 0, _SOCKET_TIMEOUT_MICROSECONDS)
                )

    def send(self, body: bytes, deadline: Deadline | None = None) -> None:
        unsent = memoryview(_LENGTH.pack(len(body)) + body)
        while unsent:
            if deadline:
                self._check_deadline(deadline, select.POLLOUT)
            try:
                unsent = unsent[self.connection.send(unsent) :]
            except BlockingIOError:
                continue

    def receive(self, limit: int, deadline: Deadline | None = None) -> bytearray:
        """Return the next frame's body. Raises FrameTooLarge, TimeoutError, or EOFError if the other end
        closed.
        """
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

    def ask(self, body: bytes, limit: int) -> bytearray:
        """Send a frame, and return the one that answers it."""
        self.send(body)
        return self.receive(limit)

    def close(self) -> None:
        self.connection.close()
        self.on_slow_read = None  # The callback may refer to this channel, which would be a reference cycle.

    def _read(self, deadline: Deadline | None) -> None:
        if deadline:
            self._check_deadline(deadline, select.POLLIN)
        try:
            # The buffer is allocated for as long as this blocks, and most frames are short.
            received = self.connection.recv(65536 if self.unread else 1024)
        except BlockingIOError:
            if self.on_slow_read:
                self.on_slow_read()
            return
        if not received:
            raise EOFError
        self.unread += received

    def _check_deadline(self, deadline: Deadline, event: int) -> None:
        """Raise TimeoutError at the deadline. If it is nearer than the kernel's timeout, poll until exactly
        then.
        """
        if (remaining := deadline.remaining()) < _SOCKET_TIMEOUT_MICROSECONDS / 1e6:
            poller = select.poll()
            poller.register(self.connection, event)
            if not poller.poll(remaining * 1000):
                raise TimeoutError
