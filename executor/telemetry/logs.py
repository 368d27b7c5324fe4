"""One line of JSON for each call and each warning, on standard error. No call waits for it to be written."""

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
_unwritten: deque[tuple[float, str, str, dict[str, Any]]] = deque(maxlen=20_000)  # The oldest give way.
_writing = threading.Lock()
_is_in_background = _logs_calls = False


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = {"logger": record.name}
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        try:
            _unwritten.append((record.created, record.levelname.lower(), record.getMessage(), fields))
        except Exception:
            self.handleError(record)
        if not _is_in_background:
            _write()


def use_json() -> None:
    logging.getLogger().handlers = [_Handler()]
    logging.captureWarnings(True)


def start() -> None:
    """In a process that takes calls."""
    global _is_in_background, _logs_calls
    use_json()
    _is_in_background, _logs_calls = True, config.log_calls

    def keep_writing() -> None:
        while True:
            time.sleep(0.1)
            _write()

    threading.Thread(target=keep_writing, name="log", daemon=True).start()


def log_call(fields: dict[str, Any]) -> None:
    if _logs_calls:
        _unwritten.append((time.time(), "info", "call", fields))


def flush() -> None:
    """Gives up on a log that nobody reads."""
    writer = threading.Thread(target=_write, daemon=True)
    writer.start()
    writer.join(2)


def _write() -> None:
    with _writing:
        piece = ""
        for _ in range(len(_unwritten)):
            moment, level, message, fields = _unwritten.popleft()
            stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
            line = _encode({"time": stamp, "level": level, "message": message, **fields}) + "\n"
            if (
                len(piece) + len(line) > select.PIPE_BUF
            ):  # A pipe may mix longer writes with another process's.
                _send(piece)
                piece = ""
            piece += line
        _send(piece)


def _send(text: str) -> None:
    unsent = text.encode()
    with contextlib.suppress(OSError):  # Such as a full disk, which must not fail a call.
        while unsent:
            unsent = unsent[os.write(2, unsent) :]
