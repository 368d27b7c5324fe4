"""A reverse proxy on loopback that loses replies as a script says."""

import threading

import httpx2

from tests.upstream import Upstream, reply


class LossyProxy(Upstream):
    """Script it with `answers`, from its own methods and the replies of `tests.upstream`."""

    def __init__(self, target):
        super().__init__()
        self.target = target
        self.http = httpx2.Client(timeout=60, trust_env=False)
        self.answers(self.relay)

    def _forward(self, request):
        address = self.target + request.target
        return self.http.request(request.method, address, headers=dict(request.headers), content=request.data)

    def relay(self, handler, request):
        response = self._forward(request)
        names = ("Content-Type", "Retry-After", "Idempotent-Replayed")
        headers = {
            name.replace("-", "_"): response.headers[name] for name in names if name in response.headers
        }
        reply(response.status_code, response.content, **headers)(handler, request)

    def drop_reply(self, handler, request):
        self._forward(request)
        handler.close_connection = True

    def cut_reply(self, handler, request):
        """Passes on all but the end of the reply."""
        response = self._forward(request)
        headers = {"Content_Type": response.headers["Content-Type"], "Content_Length": len(response.content)}
        reply(response.status_code, response.content[:-10], **headers)(handler, request)
        handler.close_connection = True

    def bad_gateway(self, handler, request):
        self._forward(request)
        reply(502, b"<h1>Bad Gateway</h1>", Content_Type="text/html")(handler, request)

    def hang_up_once(self, condition):
        """Returns a step that leaves the call running, and hangs up as soon as `condition` returns."""

        def step(handler, request):
            threading.Thread(target=self._forward, args=[request], daemon=True).start()
            condition()
            handler.close_connection = True

        return step
