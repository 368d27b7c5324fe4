"""Messages between the server and a worker: a length, then that many bytes of JSON."""

import socket
import struct
import time

_LENGTH = struct.Struct("!I")


class FrameTooLarge(ValueError):
    pass


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.unread = bytearray()

    def send(self, body: bytes, deadline: float | None = None) -> None:
        self._wait_until(deadline)
        self.connection.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self, limit: int, deadline: float | None = None) -> bytearray:
        self._fill(_LENGTH.size, deadline)
        (length,) = _LENGTH.unpack_from(self.unread)
        if length > limit:
            raise FrameTooLarge
        end = _LENGTH.size + length
        self._fill(end, deadline)
        body = self.unread[_LENGTH.size : end]
        del self.unread[:end]
        return body

    def _fill(self, size: int, deadline: float | None) -> None:
        while len(self.unread) < size:
            self._wait_until(deadline)
            received = self.connection.recv(65536)
            if not received:
                raise EOFError
            self.unread += received

    def _wait_until(self, deadline: float | None) -> None:
        if deadline is not None:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise TimeoutError
            self.connection.settimeout(remaining)
