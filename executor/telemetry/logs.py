"""Writes one line of JSON to standard error for each call and each warning.

A server queues the lines and writes them on a background thread, so no call waits for the log.
"""

import contextlib
import json
import logging
import os
import select
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

from executor.core.config import config

_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode
# Each item is a Unix time, a level, a message and further fields. When it is full, the oldest are dropped.
_queue: deque[tuple[float, str, str, dict[str, Any]]] = deque(maxlen=20_000)
_write_lock = threading.Lock()
_has_writer_thread = False
_logs_calls = False


class _JsonHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = {"logger": record.name}
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        try:
            _queue.append((record.created, record.levelname.lower(), record.getMessage(), fields))
        except Exception:
            self.handleError(record)
        if not _has_writer_thread:
            _write_queue()


def use_json() -> None:
    """Send all logging and all warnings to this module, in place of any other handler."""
    logging.getLogger().handlers = [_JsonHandler()]
    logging.captureWarnings(True)


def start() -> None:
    """Start the background writer. Call this once in each process that runs calls."""
    global _has_writer_thread, _logs_calls
    use_json()
    _has_writer_thread = True
    _logs_calls = config.log_calls

    def keep_writing() -> None:
        while True:
            time.sleep(0.1)
            _write_queue()

    threading.Thread(target=keep_writing, name="log", daemon=True).start()


def log_call(fields: dict[str, Any]) -> None:
    if _logs_calls:
        _queue.append((time.time(), "info", "call", fields))


def flush() -> None:
    """Write what is queued, but wait at most two seconds, since a pipe that nobody reads blocks for ever."""
    writer = threading.Thread(target=_write_queue, daemon=True)
    writer.start()
    writer.join(2)


def _write_queue() -> None:
    with _write_lock:
        pending = ""
        for _ in range(len(_queue)):
            unix_time, level, message, fields = _queue.popleft()
            timestamp = datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")
            line = _encode({"time": timestamp, "level": level, "message": message, **fields}) + "\n"
            # A write to a pipe that is longer than PIPE_BUF may be interleaved with another process's.
            if len(pending) + len(line) > select.PIPE_BUF:
                _write_to_stderr(pending)
                pending = ""
            pending += line
        _write_to_stderr(pending)


def _write_to_stderr(text: str) -> None:
    unsent = text.encode()
    with contextlib.suppress(OSError):  # An error such as a full disk must not fail a call.
        while unsent:
            unsent = unsent[os.write(2, unsent) :]
