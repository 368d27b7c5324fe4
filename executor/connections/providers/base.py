"""What a provider declares, and the values that pass between it and Toolcrib."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from executor.core.errors import Failure, invalid_input, printable
from executor.schemas.aliases import IDENTIFIER
from executor.sdk.attachments import Attachments
from registry import jsontext

ToolChoice = Literal["auto", "required", "none"]
Ending = Literal["finished", "cut_off", "refused"]


class ModelCall(NamedTuple):
    """A call that a model asked for. Its id and arguments are as the provider sent them."""

    id: Any
    name: str
    arguments: Any
    reason_not_to_run: str | None = None


class Answer(NamedTuple):
    """What the model is told about one of its calls."""

    call: ModelCall
    ok: bool
    value: Any  # The result, or the error.
    attachments: Attachments | None = None
    shows_files: bool = True  # If not, the model is told of images and PDFs only in words.
    # This bounds the text of the result and its attachments together.
    max_quoted_characters: int | None = None

    @property
    def is_one_file(self) -> bool:
        """Whether the result is a file and nothing else, so that its JSON tells a model nothing."""
        return self.attachments is not None and self.attachments.paths == [[]]

    @property
    def text(self) -> str:
        if self.ok and isinstance(self.value, str) and self.value:
            return self.value
        return jsontext.dumps(self.value if self.ok else {"error": self.value})


def refusal_for(call: ModelCall, failure: Failure) -> Answer:
    """Reports a failure to the model. The details are left out, as they only repeat the message and cost tokens."""
    waiting = {"retry_after_seconds": failure.retry_after} if failure.retry and failure.retry_after else {}
    return Answer(
        call,
        False,
        {"code": failure.code, "message": failure.message, "retry": failure.retry} | waiting | failure.extra,
    )


def not_run_after(stop_reason: str | None) -> str | None:
    """Returns why a call is not run, if its turn ended early. Arguments that were cut off may still parse."""
    if stop_reason is None:
        return None
    return f"Not run: the turn ended with {printable(stop_reason, 80)}. Send the call again."


def require_objects(value: Any, expected: str) -> list[dict[str, Any]]:
    """Returns the value if it is a list of objects, and otherwise refuses it as not the `expected` message."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise invalid_input([{"path": "message", "message": f"Must be {expected}."}])
    return value


@dataclass(frozen=True)
class StrictMode:
    """What a provider allows in a schema that it enforces itself."""

    extra_keywords: frozenset[str]  # It accepts these besides the keywords that every strict mode does.
    requires_every_property: bool  # If so, null stands for a property that is left out.
    limits_per_request: Mapping[str, int]
    # If so, anyOf takes only annotations beside it, an enum has scalars of one type, and a pattern is simple.
    has_plain_grammar: bool = False


@dataclass(frozen=True)
class ModelRequest:
    """A request for a model's next turn. The messages and tools are in the provider's own form."""

    model: str
    api_version: str | None
    system: str
    messages: list[Any]
    tools: list[Any]
    tool_choice: ToolChoice


@dataclass(frozen=True)
class Turn:
    """A model's reply to one request."""

    text: str
    calls: list[ModelCall]
    native: list[Any]  # The messages as the provider sent them, reasoning included.
    input_tokens: int  # Cached tokens are included.
    output_tokens: int  # Reasoning is included.
    ending: Ending


class Provider(ABC):
    """One provider's forms for tools, calls and results."""

    name: str
    telemetry_name: str  # OpenTelemetry's gen_ai.provider.name.
    default_url: str  # A connection that gives no address uses this one.
    is_recommended = False  # The form for a new connection lists it first.
    max_tools: int | None = None
    parameter_name: re.Pattern[str] = IDENTIFIER  # Any other name is offered under an alias.
    strict_mode: StrictMode | None = None

    @property
    @abstractmethod
    def model_api(self) -> "ModelApi":
        """The API through which the agent asks this provider's models."""

    def key_headers(self, api_key: str, api_version: str | None) -> dict[str, str]:
        """Returns the headers that carry the key. An `api_version` means that Azure serves the model."""
        return {"api-key": api_key} if api_version else {"Authorization": f"Bearer {api_key}"}

    @abstractmethod
    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]:
        """Returns one tool in the provider's form."""

    def tools_argument(self, declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Returns the value for the SDK's `tools`."""
        return declarations

    @abstractmethod
    def calls_in(self, message: Any) -> list[ModelCall]:
        """Reads the calls from a model's message. The message comes from a caller, so it may have any shape."""

    @abstractmethod
    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        """Returns the messages that give the model these answers."""


class ModelApi(Provider):
    """A provider whose own API the agent speaks."""

    protocol_headers: Mapping[str, str] = {}  # The API demands these of every request.
    # Whether a turn's reasoning is void once anything before it changes. If so, instructions are appended.
    is_append_only = False

    @property
    def model_api(self) -> "ModelApi":
        return self

    @abstractmethod
    def body_for(self, request: ModelRequest) -> dict[str, Any]:
        """Returns the JSON that asks for the next turn."""

    @abstractmethod
    def path_for(self, request: ModelRequest) -> str:
        """Returns where that JSON is posted, below the connection's URL."""

    @abstractmethod
    def send(self, body: dict[str, Any], api_version: str | None, client_options: dict[str, Any]) -> Any:
        """Posts that JSON with the provider's SDK, which is imported on first use, and returns the reply's."""

    @abstractmethod
    def turn_in(self, reply: Any) -> Turn:
        """Reads the reply to a request. Raises ProviderError if it reports one."""

    @abstractmethod
    def assistant_messages(self, text: str, calls: list[ModelCall]) -> list[dict[str, Any]]:
        """Rebuilds a turn whose native form was not stored."""

    def without_bound_reasoning(self, message: dict[str, Any]) -> dict[str, Any]:
        """Returns a native message without the reasoning that is valid only after the very same conversation."""
        return message
