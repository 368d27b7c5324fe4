"""The entries of a conversation, and the JSON in which a session stores them."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from executor.connections.providers.attachments import label
from executor.connections.providers.base import Answer, ModelCall
from executor.sdk.attachments import Attachments

MAX_RESULT_CHARACTERS = 20_000


@dataclass(frozen=True)
class ReadOrigin:
    """Identifies the call behind a result that a later run may reuse."""

    fingerprint: str
    version: int | None
    call_id: str


@dataclass
class ToolResult:
    """What the model was told about one call."""

    id: Any  # The provider chose this.
    tool: str
    ok: bool
    value: Any  # The result, or the error.
    fresh_until: float = 0  # Until this time, the same call may be answered with this result.
    origin: ReadOrigin | None = None
    unstored: bool = False  # A policy forbids keeping the call's arguments and its result.
    attachments: Attachments | None = None  # These are never stored, so they last only until the run ends.

    def as_answer(self, *, shows_files: bool) -> Answer:
        call = ModelCall(self.id, self.tool, None)
        return Answer(call, self.ok, self.value, self.attachments, shows_files, MAX_RESULT_CHARACTERS)

    def without_attachments(self) -> "ToolResult":
        """Returns the result with a note in place of its files, so that the model does not think it has seen them."""
        if self.attachments is None:
            return self
        value = self.value
        if files := self.attachments.files:
            labels = "; ".join(label(index, file) for index, file in enumerate(files))
            value = {
                "result": value,
                "note": f"No longer shown: {labels}. Call the tool again if you need them.",
            }
        return dataclasses.replace(self, value=value, attachments=None)

    def to_json(self) -> dict[str, Any]:
        stored = {
            "id": self.id,
            "tool": self.tool,
            "ok": self.ok,
            "value": self.value,
            "fresh_until": self.fresh_until,
        }
        if self.unstored:
            stored["unstored"] = True
        if self.origin:
            stored["fingerprint"] = self.origin.fingerprint
            stored["version"] = self.origin.version
            stored["call_id"] = self.origin.call_id
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        origin = None
        if "fingerprint" in stored:
            origin = ReadOrigin(stored["fingerprint"], stored["version"], stored["call_id"])
        return cls(
            id=stored["id"],
            tool=stored["tool"],
            ok=stored["ok"],
            value=stored["value"],
            fresh_until=stored["fresh_until"],
            origin=origin,
            unstored=stored.get("unstored", False),
        )


@dataclass
class UserMessage:
    text: str

    def to_json(self) -> dict[str, Any]:
        return {"user": self.text}


@dataclass
class AssistantMessage:
    text: str
    calls: list[ModelCall] = field(default_factory=list)
    # The turn as the provider sent it, reasoning included. It is kept only until the run ends.
    native: list[Any] | None = None
    prefix: str | None = None  # A digest of all that the model had read when it took this turn.

    def to_json(self) -> dict[str, Any]:
        stored = {
            "assistant": self.text,
            "calls": [[call.id, call.name, call.arguments] for call in self.calls],
        }
        return stored if self.native is None else stored | {"native": self.native, "prefix": self.prefix}


@dataclass
class ToolResults:
    """The results of the calls in the entry before, in the same order."""

    results: list[ToolResult]

    def to_json(self) -> dict[str, Any]:
        return {"answers": [result.to_json() for result in self.results]}


TranscriptEntry = UserMessage | AssistantMessage | ToolResults


def entry_from_json(stored: dict[str, Any]) -> TranscriptEntry:
    if "user" in stored:
        return UserMessage(stored["user"])
    if "assistant" in stored:
        calls = [ModelCall(call_id, name, arguments) for call_id, name, arguments in stored["calls"]]
        return AssistantMessage(stored["assistant"], calls, stored.get("native"), stored.get("prefix"))
    return ToolResults([ToolResult.from_json(result) for result in stored["answers"]])


def results_in(entries: Iterable[TranscriptEntry]) -> Iterator[ToolResult]:
    for entry in entries:
        if isinstance(entry, ToolResults):
            yield from entry.results


def without_attachments(entry: TranscriptEntry) -> TranscriptEntry:
    if isinstance(entry, ToolResults):
        return ToolResults([result.without_attachments() for result in entry.results])
    return entry


def mark_stale(results: Iterable[ToolResult]) -> None:
    """Stops these results from being reused, as a write may have changed what they read."""
    for result in results:
        result.fresh_until = 0


@dataclass
class PausedRun:
    """What a run that waits for an approval needs in order to continue."""

    entries: list[TranscriptEntry]
    connection: str
    secrets: set[str]
    last_succeeded: dict[str | None, bool]
    in_code_mode: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "entries": [without_attachments(entry).to_json() for entry in self.entries],
            "connection": self.connection,
            "secrets": list(self.secrets),
            "outcomes": list(self.last_succeeded.items()),
            "in_code_mode": self.in_code_mode,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            entries=[entry_from_json(entry) for entry in stored["entries"]],
            connection=stored["connection"],
            secrets=set(stored["secrets"]),
            last_succeeded=dict(stored["outcomes"]),
            in_code_mode=stored.get("in_code_mode", False),
        )
