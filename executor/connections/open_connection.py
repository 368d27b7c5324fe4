"""A connection made ready for use. Only the server's side of a call ever holds one."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from executor.connections.access_tokens import AccessTokens
from executor.connections.credentials import restore_url_secrets, sensitive_parts
from executor.connections.pool import ConnectionPool
from executor.core.deadline import Deadline
from executor.core.errors import Delivery, Failure
from executor.schemas.masking import Scrubber

# A shorter secret is a version number or a flag, and masking it would blot out ordinary data.
_SHORTEST_MASKED = 4
# A switch, such as ?read_only=true, is stored among the secrets. Masking it would break JSON that comes as text.
_NEVER_MASKED = ("true", "false", "null")
# An upstream may echo a token long after it was replaced, so this many of the latest stay masked.
_MASKED_TOKENS = 50
_ENCODINGS_IN_FILES = ("utf-8", "utf-16-le", "utf-16-be", "cp1252")


@dataclass(frozen=True)
class ConnectionAddress:
    """Where a connection leads. It holds no secret."""

    url: str  # Any password in it is hidden.
    allow_private: bool = False
    proxy: str | None = None  # Its password is hidden too.
    ca_certificate: str | None = None
    writable: bool = False  # SQL statements may change what is there.


@dataclass(frozen=True, repr=False)
class ConnectionCredential:
    """What proves, at an address, who is calling."""

    secrets: Mapping[str, str] = field(default_factory=dict)  # Every secret, by its place, such as "api_key".
    in_url: tuple[str, ...] = ()  # The secrets that are hidden in the address's URL, in order.
    headers: Mapping[str, str] = field(default_factory=dict)  # These go with every HTTP request.
    query: Mapping[str, str] = field(default_factory=dict)  # These go into the query of every HTTP request.
    proxy_authorization: str | None = None  # This goes only to the proxy.


class OpenConnection:
    """An address and a credential, with their pool. It masks the credential in whatever comes back."""

    def __init__(
        self,
        name: str,
        kind: str,
        address: ConnectionAddress,
        credential: ConnectionCredential,
        pool_size: int,
    ) -> None:
        self.name = name
        self.kind = kind
        self.address = address
        self.credential = credential
        self.url = restore_url_secrets(address.url, credential.in_url)
        self.pool = ConnectionPool(pool_size)
        self.tokens: AccessTokens | None = None  # With OAuth, each request bears one of these.
        self._later_secrets: list[str] = []
        self.scrubber = self._new_scrubber()  # Each new token replaces it, so read it when it is needed.

    def _new_scrubber(self) -> Scrubber:
        credential = self.credential
        secrets = [*credential.secrets.values(), credential.proxy_authorization or "", *self._later_secrets]
        parts = {part for secret in secrets for part in sensitive_parts(secret)}
        return Scrubber(
            part for part in parts if len(part) >= _SHORTEST_MASKED and part.lower() not in _NEVER_MASKED
        )

    def mask_too(self, secret: str) -> None:
        """Masks a secret that is not stored, such as an access token. Only one thread at a time may call this."""
        others = [other for other in self._later_secrets if other != secret]
        self._later_secrets = [*others[-_MASKED_TOKENS:], secret]
        self.scrubber = self._new_scrubber()

    def scrubbed(self, result: Any, deadline: Deadline) -> Any:
        """Returns the result with every secret masked. Raises TimeoutError at the deadline."""
        return self.scrubber.value(result, deadline) if self.scrubber.forms else result

    def scrubbed_bytes(self, data: bytes, deadline: Deadline | None = None) -> bytes:
        """Returns a file's bytes with every secret masked. Raises TimeoutError at the deadline, if given one.

        The mask is as long as the secret, because many binary formats point to their parts by position.
        """
        scrubber = self.scrubber
        if not scrubber.forms:
            return data
        for form in scrubber.forms:
            if deadline:
                deadline.remaining()
            for encoding in _ENCODINGS_IN_FILES:
                with contextlib.suppress(UnicodeEncodeError):
                    secret = form.encode(encoding)
                    data = data.replace(secret, ("*" * len(secret)).encode(encoding)[: len(secret)])
        try:  # Text may also hold a secret with escapes in it, as HTML does.
            return scrubber.text(data.decode(), deadline).encode()
        except UnicodeDecodeError:
            return data

    @contextlib.contextmanager
    def scrubbing_failures(self) -> Iterator[None]:
        """Masks every secret in a failure that the block raises."""
        try:
            yield
        except Failure as failure:
            failure.message = self.scrubber.text(failure.message)
            failure.details = self.scrubber.value(failure.details)
            failure.traceback = failure.traceback and self.scrubber.text(failure.traceback)
            raise

    def unreachable(self, cause: str) -> Failure:
        """Callers learn only that it is down. The cause may name hosts and users, so it goes to the record."""
        message = f"The system behind this tool ({self.name}) cannot be reached. Try again shortly."
        return Failure(
            "unavailable",
            message,
            fault="upstream",
            started=True,
            delivery=Delivery.NEVER_SENT,
            traceback=cause,
        )

    def misconfigured(self, cause: str) -> Failure:
        message = f"The connection {self.name} cannot be used: {cause}"
        return Failure("upstream_error", message, fault="tool", started=True)
