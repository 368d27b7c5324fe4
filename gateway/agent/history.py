"""Keeps a conversation in its session, within a budget of characters and without secrets."""

import dataclasses
from typing import Any, NamedTuple

from executor.audit import masking
from executor.connections.providers.attachments import parts_of
from executor.connections.providers.base import ModelCall
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.pipeline.sessions import Session
from executor.schemas.masking import Scrubber
from executor.schemas.repair import parse_arguments
from executor.storage import vault
from gateway.agent.transcript import (
    AssistantMessage,
    PausedRun,
    ToolResult,
    ToolResults,
    TranscriptEntry,
    UserMessage,
    entry_from_json,
    mark_stale,
    results_in,
)
from registry import jsontext

_OLD_RESULT_CHARACTERS = 300
_CHARACTERS_PER_FILE = 6000  # An image takes about as many tokens as this much text.


class Conversation(NamedTuple):
    transcript: list[TranscriptEntry]
    paused: PausedRun | None


def shortened(value: Any, characters: int) -> Any:
    """Returns the value itself if it is short, and otherwise the start of its text with a note."""
    text = value if isinstance(value, str) else jsontext.dumps(value)
    if len(text) <= characters + 100:  # The margin is room for the note, so nothing is shortened twice.
        return value
    return f"{text[:characters]}… [shortened from {len(text):,} characters; ask for less, or call again]"


def _size(entry: TranscriptEntry) -> int:
    stored = entry.to_json()
    stored.pop("native", None)
    stored.pop("prefix", None)
    return len(jsontext.dumps(stored)) + sum(map(_attachments_size, results_in([entry])))


def _attachments_size(result: ToolResult) -> int:
    if result.attachments is None:
        return 0
    parts = parts_of(result.as_answer(shows_files=True))
    return sum(len(part) if isinstance(part, str) else _CHARACTERS_PER_FILE for part in parts)


def size(transcript: list[TranscriptEntry]) -> int:
    return sum(map(_size, transcript))


def _shortened_result(result: ToolResult, characters: int = _OLD_RESULT_CHARACTERS) -> ToolResult:
    if _attachments_size(result) > characters:
        result = result.without_attachments()
    value = shortened(result.value, characters)
    return result if value is result.value else dataclasses.replace(result, value=value, fresh_until=0)


def within_budget(transcript: list[TranscriptEntry], characters: int | None = None) -> list[TranscriptEntry]:
    """Shortens old results first. Then it drops whole exchanges, so that no call loses its result."""
    kept = list(transcript)
    excess = size(kept) - (config.agent_history_characters if characters is None else characters)
    for index, entry in enumerate(kept[:-1]):
        if excess > 0 and isinstance(entry, ToolResults):
            kept[index] = ToolResults([_shortened_result(result) for result in entry.results])
            excess -= _size(entry) - _size(kept[index])
    while excess > 0 and (start := _start_of_second_exchange(kept)):
        excess -= size(kept[:start])
        del kept[:start]
    return kept


def squeezed(transcript: list[TranscriptEntry], characters: int) -> list[TranscriptEntry]:
    """Like `within_budget`, but shortens the latest results too. They get most of the budget."""
    *earlier, last = transcript
    if isinstance(last, ToolResults):
        share = max(characters * 3 // 4 // len(last.results), _OLD_RESULT_CHARACTERS)
        last = ToolResults([_shortened_result(result, share) for result in last.results])
    return within_budget([*earlier, last], characters)


def _start_of_second_exchange(transcript: list[TranscriptEntry]) -> int | None:
    for index in range(1, len(transcript)):
        if isinstance(transcript[index], UserMessage):
            return index
    return None


def _transcript_in(stored: dict[str, Any]) -> list[TranscriptEntry]:
    return [entry_from_json(entry) for entry in stored.get("transcript", [])]


def append(
    session: Session, entries: list[TranscriptEntry], *, wrote: bool, paused: PausedRun | None = None
) -> None:
    """Adds the entries to whatever is stored at this moment, so that two runs at once both count."""
    stored = session.take(Deadline(10))
    earlier = _transcript_in(stored)
    if wrote:
        mark_stale(results_in(earlier))
    stored["transcript"] = [entry.to_json() for entry in within_budget(earlier + entries)]
    if paused:  # It is encrypted, because a call that waits must keep its exact arguments, secret ones too.
        stored["paused"] = vault.encrypt_json(paused.to_json())
    session.put(stored)


def open_conversation(session: Session) -> Conversation:
    """Reads the conversation. A paused run is removed from the session, so that only one request continues it."""
    stored = session.peek()
    if "paused" in stored:
        stored = session.take(Deadline(10))
        session.put({"transcript": stored.get("transcript", [])})
    # Another request may have taken the paused run while this one waited for the session.
    return _conversation_in(stored)


def read_conversation(session: Session) -> Conversation:
    """Like `open_conversation`, but leaves a paused run where it is."""
    return _conversation_in(session.peek())


def _conversation_in(stored: dict[str, Any]) -> Conversation:
    paused = PausedRun.from_json(vault.decrypt_json(stored["paused"])) if "paused" in stored else None
    return Conversation(_transcript_in(stored), paused)


def storable_entries(entries: list[TranscriptEntry], secrets: set[str]) -> list[TranscriptEntry]:
    unstored_ids = {result.id for result in results_in(entries) if result.unstored}
    return [storable(entry, secrets, unstored_ids) for entry in entries]


def storable(entry: TranscriptEntry, secrets: set[str], unstored_ids: set[Any]) -> TranscriptEntry:
    """Returns the entry without its native form, files, secrets, or the values of the calls in `unstored_ids`."""
    scrub = Scrubber(secrets).value
    if isinstance(entry, UserMessage):
        return UserMessage(scrub(entry.text))
    if isinstance(entry, AssistantMessage):
        calls = [
            ModelCall(
                call.id, call.name, {} if call.id in unstored_ids else scrub(_as_object(call.arguments))
            )
            for call in entry.calls
        ]
        return AssistantMessage(scrub(entry.text), calls)
    return ToolResults(
        [
            dataclasses.replace(
                result, value="[not kept]" if result.id in unstored_ids else scrub(result.value)
            )
            for result in map(ToolResult.without_attachments, entry.results)
        ]
    )


def _as_object(arguments: Any) -> dict[str, Any]:
    """Parses the arguments that a model wrote. Those that are no object are stored as an empty one."""
    try:
        parsed = masking.storable(parse_arguments(arguments, False, []))
    except Failure:
        return {}
    return parsed if isinstance(parsed, dict) else {}
