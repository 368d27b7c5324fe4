"""The provider's metadata and signing keys, as this process last fetched them, and what is signed with those."""

import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx2
from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from executor.connections import tls
from executor.core.config import config, is_safe_provider_url
from executor.core.errors import Failure, printable

logger = logging.getLogger(__name__)

CLOCK_SKEW_SECONDS = 60
TIMEOUT_SECONDS = 5
_KEEP_SECONDS = 300
_PAUSE_SECONDS = 5  # However many tokens with unknown keys arrive, fetches are this far apart.
_WAIT_FOR_FETCH_SECONDS = 2
# There is no "none" here, and no algorithm with a shared secret, for which a public key could pass.
_ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
    "Ed25519",
)


class BadToken(Exception):
    """Its text completes the sentence "The token ...", and quotes nothing from the token."""


@dataclass(frozen=True)
class Published:
    metadata: dict[str, Any]
    keys: KeySet
    fetched_at: float


def unavailable(cause: str) -> Failure:
    """The cause is for the operator, so it goes to the log and not to whoever asked."""
    logger.warning("Single sign-on failed: %s", printable(cause, 600))
    message = "The sign-in provider is down, or is not set up correctly. The server's log has the cause."
    return Failure("unavailable", message, retry_after=_PAUSE_SECONDS)


@contextlib.contextmanager
def asking(url: str) -> Iterator[None]:
    """Turns a request that fails, or a reply that cannot be read, into `unavailable`."""
    try:
        yield
    except httpx2.HTTPStatusError as error:
        raise unavailable(f"{url} answered HTTP {error.response.status_code}.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise unavailable(f"{url} did not answer: {error!r}") from None
    except (ValueError, TypeError, KeyError, AttributeError, JoseError):
        raise unavailable(f"{url} did not answer as an OpenID provider does.") from None


def get(url: str, headers: dict[str, str] | None = None) -> httpx2.Response:
    return httpx2.get(url, headers=headers, timeout=TIMEOUT_SECONDS, verify=tls.context(None))


def _fetch() -> Published:
    url = f"{config.issuer}/.well-known/openid-configuration"
    with asking(url):
        metadata = get(url).raise_for_status().json()
        if metadata["issuer"].rstrip("/") != config.issuer:
            raise unavailable(f"{url} is for the issuer {metadata['issuer']}. Check TOOLCRIB_OIDC_ISSUER.")
        for name in ("jwks_uri", "authorization_endpoint", "token_endpoint", "userinfo_endpoint"):
            if metadata.get(name) and not is_safe_provider_url(metadata[name]):
                raise unavailable(f"{url} gives a {name} that is not https.")
        keys_url = metadata["jwks_uri"]
    with asking(keys_url):
        keys = KeySet.import_key_set(get(keys_url).raise_for_status().json())
    return Published(metadata, keys, time.monotonic())


class Provider:
    def __init__(self) -> None:
        self._published: Published | None = None
        self._failure: Failure | None = None
        self._tried_at = -math.inf
        self._fetching = threading.Lock()

    def published(self) -> Published:
        """While the provider is down, what it last published stays in use."""
        known = self._published
        if known is None:
            return self._fetch_again()
        if time.monotonic() - known.fetched_at > _KEEP_SECONDS and not self._fetching.locked():
            with contextlib.suppress(Failure):
                return self._fetch_again()
        return known

    def _fetch_again(self, *, at_once: bool = False) -> Published:
        """Within the pause after a fetch, this repeats that fetch's outcome."""
        if not self._fetching.acquire(timeout=_WAIT_FOR_FETCH_SECONDS):
            raise unavailable(f"{config.issuer} is slow to answer.")
        try:
            if at_once or time.monotonic() - self._tried_at >= _PAUSE_SECONDS:
                try:
                    self._published, self._failure = _fetch(), None
                except Failure as failure:
                    self._failure = failure
                self._tried_at = time.monotonic()
            if self._failure:
                raise Failure("unavailable", self._failure.message, retry_after=_PAUSE_SECONDS)
            assert self._published
            return self._published
        finally:
            self._fetching.release()

    def decode(self, text: str, *, is_from_provider: bool = False) -> jwt.Token:
        """Checks the signature, but no claim. Raises BadToken, or `unavailable` if there is no telling."""
        registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        try:
            try:
                return jwt.decode(text, lambda _: self.published().keys, registry=registry)
            except (InvalidKeyIdError, BadSignatureError):  # The provider may have a new key.
                keys = self._fetch_again(at_once=is_from_provider).keys
                return jwt.decode(text, keys, registry=registry)
        except (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise BadToken("is not signed with one of the provider's keys") from None


@functools.cache
def provider() -> Provider:
    return Provider()
