"""The remote API: a scripted HTTP server on loopback."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


def reply(status=200, body=None, delay=0, **headers):
    """Returns a scripted reply. `body` is JSON, or bytes, or a function of the request that gives either.

    A header whose value is a list is sent as several lines.
    """

    def answer(handler, request):
        time.sleep(delay)
        content = body(request) if callable(body) else body
        data = (
            content
            if isinstance(content, bytes)
            else b""
            if content is None
            else json.dumps(content).encode()
        )
        handler.send_response(status)
        for name, value in (
            {"Content_Type": "application/json", "Content_Length": len(data)} | headers
        ).items():
            for line in value if isinstance(value, list) else [value]:
                handler.send_header(name.replace("_", "-"), str(line))
        handler.end_headers()
        handler.wfile.write(data)

    return answer


def reply_when_set(gate, body=None):
    """Returns a reply that waits until the event is set."""
    return reply(body=lambda request: gate.wait(60) and body)


def hang_up(handler, request):
    handler.close_connection = True


def trickle(handler, request):
    """Sends headers one byte at a time, without end."""
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n")
    while True:
        handler.wfile.write(b"X")
        time.sleep(0.05)


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = [reply(body={"ok": 1})]

    def answers(self, *script):
        """Sets the replies to the next requests; the last one repeats."""
        self.script = list(script)

    def handle_error(self, request, client_address):
        """Prints nothing, because Toolcrib hangs up on purpose in several tests."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        address = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            method=self.command, target=self.path, path=address.path, headers=self.headers
        )
        request.query = parse_qsl(address.query)
        request.data = body
        request.body = body.decode(errors="replace")
        request.port = self.client_address[1]
        self.server.requests.append(request)
        script = self.server.script
        with contextlib.suppress(ConnectionError):
            (script.pop(0) if len(script) > 1 else script[0])(self, request)

    do_CONNECT = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass
