"""Starting a worker when the template process fails in the middle."""

import contextlib
import os
import signal

import pytest

from executor.core.deadline import Deadline
from executor.sandbox.launcher import Launcher


def test_a_second_try_shares_no_socket_with_the_worker_of_the_first(monkeypatch):
    with contextlib.closing(Launcher(512 * 2**20)) as launcher:
        send_command = launcher._send_command

        def fork_and_lose_the_answer(*arguments):
            monkeypatch.undo()
            send_command(*arguments)
            raise ConnectionError

        monkeypatch.setattr(launcher, "_send_command", fork_and_lose_the_answer)
        worker = launcher.start(cpu_seconds=10)
        os.kill(worker.process_id, signal.SIGKILL)
        with contextlib.closing(worker.channel), pytest.raises(EOFError):
            worker.channel.receive(4096, Deadline(20))
