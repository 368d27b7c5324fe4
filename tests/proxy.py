"""A company's network on loopback: a forward proxy, and a private certificate authority."""

import base64
import select
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

from tests.upstream import Upstream, reply


class Proxy(Upstream):
    """Tunnels and forwards requests. Whatever host they name, it connects to that port on loopback."""

    def __init__(self, credentials=None):
        super().__init__()
        self.expected = credentials and "Basic " + base64.b64encode(credentials.encode()).decode()
        self.answers(self._relay)

    def _relay(self, handler, request):
        if request.headers["Proxy-Authorization"] != self.expected:
            return reply(407, Proxy_Authenticate="Basic")(handler, request)
        handler.close_connection = True
        address = urlsplit(f"//{request.target}" if request.method == "CONNECT" else request.target)
        with socket.create_connection(("127.0.0.1", address.port)) as onward:
            if request.method == "CONNECT":
                handler.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                lines = [f"{request.method} {address.path}?{address.query} HTTP/1.1", "Connection: close"]
                lines += [
                    f"{name}: {value}" for name, value in request.headers.items() if "Proxy" not in name
                ]
                onward.sendall("\r\n".join([*lines, "", request.body]).encode())
            other_end = {onward: handler.connection, handler.connection: onward}
            while ready := select.select(list(other_end), [], [], 30)[0]:
                if not (data := ready[0].recv(65536)):
                    break
                other_end[ready[0]].sendall(data)
        return None


class Authority:
    """A CA as most guides make one: by plain `openssl req -x509`, and so without the key usage extension."""

    def __init__(self, folder):
        self.folder = folder
        self._new_key("-x509 -subj /CN=Company -keyout ca.key -out ca.pem")
        self.certificate = (folder / "ca.pem").read_text()

    def server_context(self, names="IP:127.0.0.1,DNS:api.test", days=1):
        (self.folder / "names").write_text(f"subjectAltName={names}")
        self._new_key("-subj /CN=server -keyout server.key -out server.csr")
        self._openssl(
            f"x509 -req -in server.csr -CA ca.pem -CAkey ca.key -days {days} -extfile names -out server.pem"
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        return context

    def _new_key(self, options):
        self._openssl(f"req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {options}")

    def _openssl(self, command):
        subprocess.run(["openssl", *command.split()], cwd=self.folder, check=True, capture_output=True)
