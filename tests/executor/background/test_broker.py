"""The connection to Celery's broker."""

import contextlib
import json
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from tests.servers import find_program, free_port
from tests.upstream import reply_when_set
from tests.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with three certificates and their keys. `authorities.pem` trusts all but `untrusted`."""
    folder = tmp_path_factory.mktemp("certificates")
    for name, host in {"right": "localhost", "untrusted": "localhost", "misnamed": "other.invalid"}.items():
        signing = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
            f"-addext subjectAltName=DNS:{host} -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(
            [find_program("openssl"), *signing.split()], cwd=folder, check=True, capture_output=True
        )
    trusted = [(folder / f"{name}.pem").read_text() for name in ("right", "misnamed")]
    (folder / "authorities.pem").write_text("".join(trusted))
    return folder


def is_spoken_to(listener, certificate):
    """Accepts one connection with this certificate, and returns whether the client sends anything over it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.with_suffix(".pem"), certificate.with_suffix(".key"))
    connection, _ = listener.accept()
    with contextlib.suppress(OSError), context.wrap_socket(connection, server_side=True) as secured:
        return bool(secured.recv(1))
    return False


@pytest.mark.parametrize("scheme", ["rediss", "amqps"])
def test_a_broker_needs_a_trusted_certificate_for_its_host(new_site, certificates, scheme):
    port = free_port()
    new_site.variables["SSL_CERT_FILE"] = str(certificates / "authorities.pem")
    admin = new_site.serve("--no-examples", broker_url=f"{scheme}://localhost:{port}/0").admin
    spoken_to = {}
    for name in ("untrusted", "misnamed", "right"):
        with ThreadPoolExecutor() as threads, socket.create_server(("127.0.0.1", port)) as listener:
            listener.settimeout(60)
            visit = threads.submit(is_spoken_to, listener, certificates / name)
            wait_for(lambda visit=visit: admin.get("/readyz") and visit.done(), "the check of the broker")
            spoken_to[name] = visit.result()
    assert spoken_to == {"untrusted": False, "misnamed": False, "right": True}


def test_a_busy_worker_goes_on_after_its_broker_restarts(cluster, own_redis, upstream):
    gate = threading.Event()
    upstream.answers(reply_when_set(gate))
    admin = cluster.serve("--no-examples").admin
    worker = cluster.worker(long_call_threads=4)
    pay = admin.payment_tool(upstream, timeout_seconds=300)
    callers = [admin.user_of(pay) for _ in range(8)]  # One caller's share would leave a thread free.
    accepted = [caller.call_async(pay, {"cents": cents}) for cents, caller in enumerate(callers)]
    wait_for(lambda: len(upstream.requests) == 4, "every thread to be busy")
    broker = Redis(port=own_redis.port)

    def count_fetched():
        published = broker.info("commandstats")["cmdstat_lpush"]["calls"]
        return published - sum(broker.llen(queue) for queue in broker.keys("toolcrib-*"))

    wait_for(lambda: count_fetched() >= 8, "the worker to fetch a second message for each thread")

    own_redis.stop()
    gate.set()
    wait_for(lambda: worker.log.count('"outcome":"ok"') == 8, "the calls to finish")
    time.sleep(1)  # The broker stays down while the worker acknowledges the messages that it holds.
    own_redis.start()
    accepted += [admin.call_async(pay, {"cents": cents}) for cents in range(8, 16)]

    assert {admin.wait_for_outcome(each)["outcome"] for each in accepted} == {"ok"}
    assert sorted(json.loads(request.body)["cents"] for request in upstream.requests) == list(range(16))
