"""What the client raises. A call that fails is not among these: its reply has `ok` false.

None of them holds a request or a foreign reply, since either may contain the API key.
"""

from typing import Any


class ClientError(Exception):
    """The base class of the client's errors."""


class NoReply(ClientError):
    """Toolcrib's answer did not arrive.

    If `may_have_run`, send the same call with this `idempotency_key`. It then runs at most once in all.
    """

    def __init__(self, message: str, may_have_run: bool = False, idempotency_key: str | None = None) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run
        self.idempotency_key = idempotency_key


class Refused(ClientError):
    """Toolcrib refused a request that is not a call, such as for a list. `error` is the reply's error object."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error)
        self.error = error
        self.code: str = error["code"]

    def __str__(self) -> str:
        return f"{self.code}: {self.error['message']}"
