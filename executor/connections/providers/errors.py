"""The errors that providers report, whose shapes differ even among servers that speak one API."""

import html
import re
from typing import Any

from registry import jsontext

_POLICY_CODE = re.compile(r"content_filter|\w+_policy(_violation)?")
# Few servers have a code for a prompt that is too long, so their wordings are matched too.
_OVERFLOW = re.compile(
    r"(exceed|maximum|greater than|longer than|overflow).{0,40}context.(length|window|size|limit)"
    r"|context.(length|window|size).{0,40}exceed"
    r"|(prompt|input) is too long|maximum (prompt|model) length|reduce the length of the messages"
    r"|(input|prompt) token.{0,40}exceed|exceeded model token limit|`inputs` tokens",
    re.IGNORECASE,
)
_PASSING_CODES = ("server_error", "api_error", "overloaded_error", "rate_limit_exceeded", "rate_limit_error")


class ProviderError(Exception):
    """A provider's own account of why it gave no turn. `status` is that of the HTTP reply."""

    def __init__(self, body: Any, status: int = 200) -> None:
        error = _innermost(body)
        self.status = status
        self.message = _message_of(error)
        fields = error if isinstance(error, dict) else {}
        self.codes = [str(fields[name]) for name in ("code", "type") if fields.get(name)]
        super().__init__(self.message)

    @property
    def described(self) -> str:
        """A phrase whose subject is the provider."""
        event = "reported an error" if self.status == 200 else f"answered HTTP {self.status}"
        return f"{event}: {self.message}" if self.message else f"{event}."

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed later. After a 200, the error's code stands for the status."""
        if "insufficient_quota" in self.codes:
            return False
        signs = self.codes if self.status == 200 else [str(self.status)]
        return any(sign in _PASSING_CODES or re.fullmatch(r"408|409|429|5\d\d", sign) for sign in signs)

    def complains_of(self, pattern: str) -> bool:
        """Whether the request itself was refused, in words that match the pattern."""
        return not self.may_pass and bool(re.search(pattern, self.message, re.IGNORECASE))

    @property
    def is_overflow(self) -> bool:
        """Whether the prompt is longer than the model's context. A rate limit may speak of tokens too."""
        if self.status == 413:
            return True
        return self.status != 429 and bool(_OVERFLOW.search(" ".join([*self.codes, self.message])))

    @property
    def may_be_about_files(self) -> bool:
        """Whether a model that takes only text might answer so. Servers word that in too many ways to match."""
        return self.status in (400, 415, 422) or bool(
            re.search("image|multimodal", self.message, re.IGNORECASE)
        )

    @property
    def is_refusal(self) -> bool:
        """Whether a content filter stopped the request."""
        return any(_POLICY_CODE.fullmatch(code) for code in self.codes)


def raise_if_error(reply: dict[str, Any]) -> None:
    """A gateway that has already sent the status 200 can report a failure only in the body."""
    if reply.get("error") or reply.get("object") == "error":
        raise ProviderError(reply)


def _innermost(body: Any) -> Any:
    if isinstance(body, list) and body:  # Gemini sends a list of one error.
        body = body[0]
    return body["error"] if isinstance(body, dict) and body.get("error") else body


def _message_of(error: Any) -> str:
    if not isinstance(error, dict):
        text = str(error or "")
        if not text.lstrip().startswith("<"):
            return text
        # A proxy's error page says all that matters in its title.
        title = re.search(r"<title[^>]*>([^<]*)", text, re.IGNORECASE)
        return html.unescape(title[1]).strip() if title else ""
    message = error.get("message") or error.get("detail") or error
    text = message if isinstance(message, str) else jsontext.canonical(message)
    # OpenRouter's own message says only that the provider behind it failed.
    metadata = error.get("metadata")
    return f"{text}: {metadata['raw']}" if isinstance(metadata, dict) and metadata.get("raw") else text
