"""Calls per second over MCP with an OAuth token, beside the same person's calls with an API key."""

import contextlib
import secrets
from urllib.parse import parse_qs, urlsplit

import httpx2
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from benchmarks.calls import mcp_targets
from benchmarks.load import alternate, parse_options
from benchmarks.site import ADD, PASSWORD, POLICY, Site

LEAST_RATIO = 0.9
_CALLBACK = "http://127.0.0.1/callback"


def sign_in(site: Site, name: str) -> dict[str, str]:
    """Does what a client and its person do, and returns the header that carries the token."""
    with httpx2.Client(base_url=site.url, trust_env=False, timeout=60) as browser:

        def send_form(path: str, form: dict[str, str]) -> httpx2.Response:
            return browser.post(path, data=form, headers={"X-CSRFToken": browser.cookies["toolcrib_csrf"]})

        metadata = {
            "client_name": "Benchmark",
            "redirect_uris": [_CALLBACK],
            "token_endpoint_auth_method": "none",
        }
        client_id = browser.post("/oauth/register", json=metadata).json()["client_id"]
        client = {"client_id": client_id, "redirect_uri": _CALLBACK}
        browser.get("/sign-in")
        send_form("/sign-in", {"username": name, "password": PASSWORD})
        verifier = secrets.token_urlsafe(40)
        proof = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        consent = {"response_type": "code", "decision": "allow", "person": name}
        location = send_form("/oauth/authorize", client | proof | consent).headers["Location"]
        [code] = parse_qs(urlsplit(location).query)["code"]
        exchange = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        token = browser.post("/oauth/token", data=client | exchange).json()["access_token"]
    return {"Authorization": f"Bearer {token}"}


def main() -> None:
    options = parse_options(__doc__)
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.put("/tools/add", ADD | POLICY)
        site.put("/callers/app", {"roles": POLICY["roles"], "password": PASSWORD})
        with_key = mcp_targets("Key", site.url, site.app_headers)
        with_token = mcp_targets("Token", site.url, sign_in(site, "app"))
        pairs = list(zip(with_key, with_token, strict=True))
        measured = alternate(
            [target for pair in pairs for target in pair], 32, options.rounds, options.seconds
        )
    print(f"{'':20}{'calls/s at 32':>14}")
    ratios = []
    for key, token in pairs:
        ratios.append(measured[token.name].per_second / measured[key.name].per_second)
        print(f"{key.name:20}{measured[key.name].per_second:14.0f}")
        print(f"{token.name:20}{measured[token.name].per_second:14.0f}{ratios[-1]:6.2f}x")
    print("Medians of alternating rounds. Each ratio is to the key in the same protocol revision.")
    if min(ratios) < LEAST_RATIO:
        raise SystemExit(f"A token must reach {LEAST_RATIO}x the rate of a key.")


if __name__ == "__main__":
    main()
