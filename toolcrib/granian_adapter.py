"""Everything that Toolcrib needs from granian's private or undocumented names.

granian's public interface gives no control over how a worker process stops, and its own signal handler
misses a signal that comes during the start and deadlocks on a second one. Its hooks run before the workers
start and after they have ended, which is too early and too late for `Server`. Nor does it tell a WSGI
application that a client has left, or let it begin a reply before it returns.

tests/toolcrib/test_granian_adapter.py fails if a release of granian moves one of these names.
"""

import threading
from collections.abc import Callable
from typing import Any

from granian import Granian, _signals
from granian._granian import WorkerSignal
from granian.log import logger
from granian.server import mp
from granian.wsgi import _callback_wrapper

from gateway.disconnects import SEND_EARLY

LOGGER_NAME = logger.name


def _wrap_application(*arguments: Any) -> Callable[[Any, dict[str, Any]], Any]:
    """Offers the application granian's own function for a streamed reply, which any thread may call."""
    answer = _callback_wrapper(*arguments)

    def answer_with_send_early(protocol: Any, environ: dict[str, Any]) -> Any:
        environ[SEND_EARLY] = protocol.response_iter
        return answer(protocol, environ)

    return answer_with_send_early


class WsgiWorker:
    """granian's WSGI loop for one process. It installs no signal handlers, and runs until `stop` is called."""

    def __init__(self, spawn_arguments: tuple[Any, ...]) -> None:
        """`spawn_arguments` are what granian passed to the `spawn_target` of `Server.serve`."""
        self._spawn_arguments = spawn_arguments
        self._stop_signal = WorkerSignal()

    def run(self) -> None:
        _signals.set_sync_signals = lambda: self._stop_signal
        mp._wsgi_call_wrap = _wrap_application  # type: ignore[attr-defined,assignment]
        Granian._spawn_wsgi_worker(*self._spawn_arguments)

    def stop(self) -> None:
        self._stop_signal.set()


class Server(Granian):  # type: ignore[misc,valid-type]
    """granian's main process, with callbacks for when its workers listen and for before it stops them."""

    def __init__(
        self,
        target: str,
        *,
        is_listening: Callable[[], bool],
        on_listening: Callable[[], None],
        before_stopping_workers: Callable[[], None],
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        self.is_listening = is_listening
        self.on_listening = on_listening
        self.before_stopping_workers = before_stopping_workers

    def startup(self, *arguments: Any) -> None:
        super().startup(*arguments)
        while not self.main_loop_interrupt.wait(0.02):  # A signal or a worker's death sets it.
            if self.is_listening():
                self.on_listening()
                return

    def shutdown(self, *arguments: Any) -> None:
        self.before_stopping_workers()
        super().shutdown(*arguments)
        # granian's threads that watch the workers end a moment later, and SQLite is closed only once they have.
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join(1)
