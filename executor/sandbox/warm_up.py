"""Prepares the template's memory, so that a new worker writes to few pages. The kernel has to copy each of those."""

import json
import socket

from executor.sandbox import worker
from executor.sandbox.frames import Channel
from executor.sandbox.program import Program

_SAMPLE = (
    "def add(a: int, b: int, unit: str = '') -> dict:\n    return {'sum': [a + b], 'unit': unit.strip()}"
)
_ROUNDS = 20  # Python rewrites a function's instructions during its first runs.


def run_sample_calls() -> None:
    """Run a sample tool, which fills the interpreter's caches once for all workers."""
    packed = Program.compile(_SAMPLE, "add")[0].pack()
    arguments = {"arguments": {"a": 1, "b": 2}, "context_parameters": [], "streams": False, "nesting": 3}
    request = json.dumps(arguments | {"packed": packed}).encode()
    server_end, worker_end = socket.socketpair()
    with server_end, worker_end:
        for _ in range(_ROUNDS):
            server, channel = Channel(server_end), Channel(worker_end)
            server.send(request)
            worker.answer_next(channel, None, Program, worker.Printer(channel))
            server.receive(len(request))
