"""A company's OpenID provider on loopback, with people and groups: oidc-provider, from npm."""

import contextlib
import json
import subprocess
import time
from pathlib import Path

import httpx2
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.browsing import PageClient, fill, follow, submit
from tests.client import unique
from tests.oauth_provider import CLIENT_SECRET
from tests.servers import find_program, free_port, is_listening
from tests.waiting import wait_for

AUDIENCE = "https://tools.example.com"
_SCRIPT = Path(__file__).with_name("node_servers") / "openid_provider.js"


def new_signing_key():
    return RSAKey.generate_key(2048, auto_kid=True)


def _client(client_id, *grant_types):
    return {
        "client_id": client_id,
        "client_secret": CLIENT_SECRET,
        "grant_types": grant_types,
        "response_types": ["code"] if "authorization_code" in grant_types else [],
        "redirect_uris": ["http://127.0.0.1/sign-in/sso/callback"],
    }


class OpenIdProvider:
    """Its ID tokens hold no groups, which only its UserInfo gives. A restart forgets every person and token."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = new_signing_key()
        self._http = httpx2.Client(
            base_url=self.url, headers={"Connection": "close"}, trust_env=False, timeout=60
        )
        self.start()

    def start(self, **configuration):
        configuration |= {
            "clients": [
                _client("toolcrib", "authorization_code", "refresh_token"),
                _client("without-refresh", "authorization_code"),
                _client("nightly-job", "client_credentials"),
            ],
            "jwks": {"keys": [self.key.as_dict(private=True)]},
        }
        command = [find_program("node"), _SCRIPT, str(self.port), json.dumps(configuration)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port), "the OpenID provider")
        assert self.process.poll() is None, "The OpenID provider did not start. `make test` installs it."

    def stop(self):
        self.process.kill()
        self.process.wait()

    def settings(self, **more):
        """Returns the settings of a `Site` whose people sign in here."""
        return {
            "oidc_issuer": self.url,
            "oidc_client_id": "toolcrib",
            "oidc_client_secret": CLIENT_SECRET,
            "oidc_audience": AUDIENCE,
        } | more

    @property
    def state(self):
        """How many `keyFetches` and `refreshes` it has answered."""
        return self._http.get("/test/state").json()

    @contextlib.contextmanager
    def failing(self):
        """Answers every request with 503 meanwhile."""
        self._http.post("/test/failing", json=True)
        try:
            yield
        finally:
            self._http.post("/test/failing", json=False)

    def person(self, subject=None, **claims):
        """Creates or replaces a person, and returns their subject. By default it is their name as well."""
        subject = subject or unique("person")
        claims = {"preferred_username": subject} | claims
        self._http.post("/test/people", json={"subject": subject, "claims": claims}).raise_for_status()
        return subject

    def remove(self, subject):
        self._http.post("/test/people", json={"subject": subject}).raise_for_status()

    def answer(self, authorization_url, subject):
        """Signs in at the provider, and returns the address to which it sends the browser back."""
        with httpx2.Client(base_url=self.url, trust_env=False, timeout=60) as browser:
            form = browser.get(authorization_url).headers["Location"]
            resume = browser.post(form, data={"subject": subject}).headers["Location"]
            return browser.get(resume).headers["Location"]

    def callback_url(self, pages, subject, **query):
        """Starts a sign-in in a PageClient, and returns the address that would finish it."""
        return self.answer(pages.get("/sign-in/sso", params=query).headers["Location"], subject)

    def sign_in(self, server, subject):
        """Returns a PageClient that has signed in through this provider."""
        pages = PageClient(server)
        finished = pages.get(self.callback_url(pages, subject))
        assert finished.status_code == 302, finished.text
        return pages

    def sign_in_with_browser(self, page, subject):
        """Takes Chromium from Toolcrib's sign-in page, through the provider, to where it was going."""
        follow(page, "Use single sign-on")
        fill(page, Subject=subject)
        submit(page, "Continue")

    def service_token(self, audience=AUDIENCE):
        """Returns an access token of the client nightly-job, from the token endpoint."""
        form = {"grant_type": "client_credentials", "resource": audience, "scope": "tools"}
        form |= {"client_id": "nightly-job", "client_secret": CLIENT_SECRET}
        return self._http.post("/token", data=form).raise_for_status().json()["access_token"]

    def signed_token(self, subject, *, key=None, typ="at+jwt", **claims):
        """Signs an access token with the provider's key, for claims that it would not issue. None drops a claim."""
        now = int(time.time())
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": subject, "iat": now, "exp": now + 600} | claims
        key = key or self.key
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "RS256", "kid": key.kid, "typ": typ}, claims, key)
