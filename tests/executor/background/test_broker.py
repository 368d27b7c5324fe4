"""The connection to Celery's broker."""

import contextlib
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import find_program, free_port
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
