import re
from typing import Any, NamedTuple, Protocol

from executor.core.errors import Failure, invalid_input
from registry import jsontext


class ModelCall(NamedTuple):
    id: Any
    name: str
    arguments: Any
    flaw: str | None = None  # Why it must be answered without being run.


class Answer(NamedTuple):
    call: ModelCall
    ok: bool
    value: Any  # The result, or the error.

    @property
    def text(self) -> str:
        if self.ok and isinstance(self.value, str) and self.value:
            return self.value
        return jsontext.dumps(self.value if self.ok else {"error": self.value})


def refusal_for(call: ModelCall, failure: Failure) -> Answer:
    """Without `details`, which would only repeat the message at the model's expense."""
    waiting = {"retry_after_seconds": failure.retry_after} if failure.retry and failure.retry_after else {}
    return Answer(
        call,
        False,
        {"code": failure.code, "message": failure.message, "retry": failure.retry} | waiting | failure.extra,
    )


def objects_in(value: Any, expected: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise invalid_input([{"path": "message", "message": f"Must be {expected}."}])
    return value


class Provider(Protocol):
    MOST_TOOLS: int | None
    PARAMETER_NAME: re.Pattern[str]
    STRICT: str | None  # Whose rules for strict schemas apply.

    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]: ...

    def bundle(self, declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The value for the SDK's `tools`."""

    def calls_in(self, message: Any) -> list[ModelCall]: ...

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]: ...
