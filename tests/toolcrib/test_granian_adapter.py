"""The private names of granian that the adapter relies on. If this fails, granian has moved one of them."""

import subprocess
import sys

from tests.servers import ROOT

# The worker ignores granian's signal, so it ends in time only if `WsgiWorker.stop` reaches granian's loop.
START_AND_STOP = """
import multiprocessing, os, signal, socket, threading
from granian.constants import Interfaces
from toolcrib.granian_adapter import Server, WsgiWorker

multiprocessing.set_start_method("fork")
read_end, write_end = os.pipe()
with socket.create_server(("127.0.0.1", 0)) as free:
    address = free.getsockname()

def run_worker(*arguments):
    worker = WsgiWorker(arguments)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=lambda: (os.read(read_end, 1), worker.stop()), daemon=True).start()
    worker.run()
    print("stopped", signal.getsignal(signal.SIGTERM).name, flush=True)

def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0

def on_listening():
    print("listening", flush=True)
    os.kill(os.getpid(), signal.SIGTERM)

Server(
    "unused:application",
    is_listening=is_listening,
    on_listening=on_listening,
    before_stopping_workers=lambda: os.write(write_end, b"x"),
    address=address[0],
    port=address[1],
    interface=Interfaces.WSGI,
    log_enabled=False,
    workers_kill_timeout=20,
).serve(run_worker, lambda: print, wrap_loader=False)
"""


def test_a_server_starts_and_its_worker_stops_without_granians_signal_handler():
    run = subprocess.run(
        [sys.executable, "-c", START_AND_STOP], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert run.stdout.splitlines() == ["listening", "stopped SIG_IGN"], run.stderr
