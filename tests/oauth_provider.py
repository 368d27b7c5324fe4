"""A real OAuth and OpenID provider on loopback: oidc-provider, from npm."""

import json
import subprocess
from pathlib import Path

import httpx2

from tests.servers import find_program, free_port, is_listening
from tests.upstream import reply
from tests.waiting import wait_for

CLIENT_SECRET = "a secret+with/100%:punctuation"
_SCRIPT = Path(__file__).with_name("node_servers") / "oauth_provider.js"


def service_client(client_id, **fields):
    """Returns the registration of a client that may only use client credentials."""
    return {
        "client_id": client_id,
        "client_secret": CLIENT_SECRET,
        "grant_types": ["client_credentials"],
        "response_types": [],
        "scope": "orders.read orders.write",
        **fields,
    }


CONFIGURATION = {
    "clients": [
        service_client("toolcrib"),
        service_client("posting", token_endpoint_auth_method="client_secret_post"),
        service_client("grantless", grant_types=[]),
    ],
    "scopes": ["openid", "offline_access", "orders.read", "orders.write", "admin"],
    "features": {"clientCredentials": {"enabled": True}, "revocation": {"enabled": True}},
}


class OAuthProvider:
    """Keyword arguments replace those keys of oidc-provider's configuration. A restart forgets every token."""

    def __init__(self, **configuration):
        self.configuration = CONFIGURATION | configuration
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._http = httpx2.Client(
            base_url=self.url, headers={"Connection": "close"}, trust_env=False, timeout=60
        )
        self.start()

    def start(self):
        command = [find_program("node"), _SCRIPT, str(self.port), json.dumps(self.configuration)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port), "the OAuth provider")
        assert self.process.poll() is None, "The OAuth provider did not start. `make test` installs it."

    def stop(self):
        self.process.kill()
        self.process.wait()

    def settings(self, **fields):
        """Returns a connection's `oauth2` for this provider."""
        return {
            "token_url": f"{self.url}/token",
            "client_id": "toolcrib",
            "client_secret": CLIENT_SECRET,
        } | fields

    @property
    def state(self):
        """How many tokens it has `issued`, and how many requests for one it has `held`."""
        return self._http.get("/test/state").json()

    def hold_token_requests(self):
        """Leaves every request for a token unanswered, until a restart."""
        self._http.post("/test/hold").raise_for_status()

    def forget_registered_clients(self):
        self._http.post("/test/forget").raise_for_status()

    def introspect(self, token):
        return self._about("/token/introspection", token).json()

    def revoke(self, token):
        self._about("/token/revocation", token)

    def _about(self, path, token):
        form = {"token": token, "client_id": "toolcrib", "client_secret": CLIENT_SECRET}
        return self._http.post(path, data=form).raise_for_status()

    def protected_api(self, handler, request):
        """A scripted reply for `upstream`: what the provider knows of the request's token, or else 401."""
        facts = self.introspect(request.headers.get("Authorization", "none").removeprefix("Bearer "))
        reply(200 if facts["active"] else 401, facts)(handler, request)
