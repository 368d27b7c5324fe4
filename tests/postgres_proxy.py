"""A proxy on loopback between Toolcrib and a test's PostgreSQL, which breaks a connection at a chosen moment."""

import contextlib
import select
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer

_IDLE = b"Z\x00\x00\x00\x05I"  # PostgreSQL ends an answer with this if no transaction is left open.

# Each of these moments comes after the marked statement has reached the proxy.
BEFORE_STATEMENT = "before the statement"
BEFORE_COMMIT = "before the commit"
AFTER_COMMIT = "after the commit"
FROZEN = "frozen"  # The connection stays open, but nothing after the statement reaches PostgreSQL.


class PostgresProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, postgres):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.postgres_port = postgres.port
        self.marker = None
        self.moment = None
        self.stays_down = False
        self.is_down = False
        self.cuts = 0

    def url_for(self, database_url):
        return database_url.replace(f":{self.postgres_port}/", f":{self.server_address[1]}/")

    def cut(self, marker, moment, stay_down=False):
        """Breaks the next connection that sends this text. With `stay_down`, all break until `is_down` is reset."""
        self.moment = moment
        self.stays_down = stay_down
        self.cuts = 0
        self.marker = marker.encode()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseRequestHandler):
    def handle(self):
        proxy = self.server
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(("127.0.0.1", proxy.postgres_port)) as postgres,
        ):
            for end in (self.request, postgres):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.relay_until_cut(self.request, postgres):
                proxy.is_down = proxy.stays_down
                proxy.cuts += 1

    def relay_until_cut(self, client, postgres):
        """Returns False if the connection ends for another reason."""
        proxy = self.server
        moment = None
        while True:
            for source in select.select([client, postgres], [], [])[0]:
                data = source.recv(2**20)
                if not data or proxy.is_down:
                    return False
                if source is postgres:
                    if moment == AFTER_COMMIT and _IDLE in data:
                        return True
                    client.sendall(data)
                    continue
                if moment == FROZEN:
                    continue
                if proxy.marker and proxy.marker in data:
                    moment = proxy.moment
                    proxy.marker = None
                if moment == BEFORE_STATEMENT or (moment == BEFORE_COMMIT and b"COMMIT" in data):
                    return True
                postgres.sendall(data)
