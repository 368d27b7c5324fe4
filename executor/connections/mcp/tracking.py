"""What a transport learns about a request, since the SDK's errors do not say whether it was ever sent."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from executor.connections.http_transport import Response
from executor.core.errors import Failure


@dataclass
class TrackedRequest:
    """One request to a server, with the messages that belong to it, such as its cancellation."""

    resendable: bool  # It changes nothing, so it may be sent again if a kept socket breaks.
    messages_sent: int = 0  # One that was answered by a redirect, or by a demand for a token, does not count.
    is_abandoned: bool = False  # Nobody waits for its reply any longer.
    is_over: bool = False  # Its cancellation has had time to go out, and nothing more may be sent for it.
    failure: Failure | None = None  # The transport could not send the last message, or read its reply.
    refusal: Response | None = None  # The last message was answered with this HTTP error.
    reply_held_no_message: bool = False  # It was answered with a success that is not MCP, such as a web page.
    session_was_lost: bool = False  # The server refused it unread, because it no longer knows the session.
    stop: Callable[[], object] = lambda: None  # Ends the wait for a reply that cannot come.
    socket_closers: set[Callable[[], None]] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def begin_sending(self) -> bool:
        """Counts a message as sent. Returns False if it must not be, since its caller was told that it never was."""
        with self._lock:
            if self.is_over or (self.is_abandoned and not self.messages_sent):
                return False
            self.messages_sent += 1
            return True

    def abandon(self) -> bool:
        """Returns whether the server may have received it. If not, it never will."""
        with self._lock:
            self.is_abandoned = True
            return self.messages_sent > 0

    def close_sockets(self) -> None:
        """Before 2026, a server never answers a cancelled request, so its socket would stay open for ever."""
        self.is_over = True
        for close in list(self.socket_closers):
            close()


# The SDK runs a transport's work for a message in the context of the task that sent it.
current_request: ContextVar[TrackedRequest] = ContextVar("current MCP request")
