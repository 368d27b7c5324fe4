"""What the client's logic asks of the network and the clock, and how a client is set up to do that."""

import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import httpx2

DEFAULT_TIMEOUT = 300.0
DEFAULT_RETRIES = 3
DEFAULT_MAX_RETRY_WAIT = 10.0
_CONNECT_SECONDS = 10
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = field(default=None, repr=False)

    def build(self, http: httpx2.Client | httpx2.AsyncClient) -> httpx2.Request:
        return http.build_request(
            self.method, self.path, params=self.query, headers=self.headers, content=self.content
        )

    def is_streamed_in(self, response: httpx2.Response) -> bool:
        """Such a response is handed over open. Any other is read to its end first."""
        media_type = response.headers.get("Content-Type", "").partition(";")[0]
        return response.status_code == 200 and media_type == self.headers.get("Accept") == "text/event-stream"


class Pause(NamedTuple):
    seconds: float


class Lost(NamedTuple):
    """Stands for a response that did not arrive, or was not Toolcrib's."""

    cause: str
    was_sent: bool = True
    may_pass: bool = True
    retry_after: float | None = None

    @classmethod
    def through(cls, error: httpx2.RequestError) -> "Lost":
        # A protocol error's text quotes what the other side sent, which may be an echo of the API key.
        detail = "" if isinstance(error, httpx2.ProtocolError) else str(error)
        return cls(f"{type(error).__name__} {detail}".strip(), was_sent=not isinstance(error, _NEVER_SENT))


Result = TypeVar("Result")
# An operation yields its steps. It is sent a Response or Lost for each Request, and None for each Pause.
Steps = Generator[Request | Pause, Any, Result]


def api_address(url: str) -> str:
    """The message does not quote the text, which is the API key if the two were swapped."""
    try:
        parsed = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if (
        parsed.scheme not in ("http", "https")
        or not parsed.host
        or parsed.userinfo
        or parsed.query
        or parsed.fragment
    ):
        raise ValueError("url must be like https://tools.example.com, without a user, a password or a query.")
    return str(parsed).rstrip("/").removesuffix("/api/v1") + "/api/v1/"


def http_options(address: str, key: str | None, timeout: float) -> dict[str, Any]:
    headers = {"User-Agent": "toolcrib-python", "Content-Type": "application/json"}
    if key is not None:
        if not re.fullmatch(r"[\x21-\x7e]+", key.strip()):
            raise ValueError("key is empty, or has a character that no API key has. For no key, pass None.")
        headers["Authorization"] = f"Bearer {key.strip()}"
    timeouts = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
    return {"base_url": address, "headers": headers, "timeout": timeouts}
