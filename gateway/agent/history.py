"""A conversation, kept in its session and within a budget."""

from typing import Any

from executor.audit import redaction
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.pipeline.sessions import Session
from executor.schemas.masking import Scrubber
from executor.schemas.repair import parse_arguments
from executor.storage import vault
from gateway.agent.model_client import Entry
from registry import jsontext

_OLD_RESULT_CHARACTERS = 300


def shortened(value: Any, characters: int) -> Any:
    text = value if isinstance(value, str) else jsontext.dumps(value)
    if len(text) <= characters + 100:
        return value
    return f"{text[:characters]}… [shortened from {len(text):,} characters; ask for less, or call again]"


def _size(entry: Entry) -> int:
    return len(jsontext.dumps({name: value for name, value in entry.items() if name != "native"}))


def within_budget(transcript: list[Entry]) -> list[Entry]:
    """Old results are shortened first. Then whole exchanges go, so that no call loses its answer."""
    kept, excess = list(transcript), sum(map(_size, transcript)) - config.agent_history_characters
    for index, entry in enumerate(kept[:-1]):
        if excess > 0 and "answers" in entry:
            cut = [
                (answer, shortened(answer["value"], _OLD_RESULT_CHARACTERS)) for answer in entry["answers"]
            ]
            kept[index] = {
                "answers": [
                    a if value is a["value"] else a | {"value": value, "fresh_until": 0} for a, value in cut
                ]
            }
            excess -= _size(entry) - _size(kept[index])
    while excess > 0 and (start := next((i for i, entry in enumerate(kept) if i and "user" in entry), 0)):
        excess -= sum(map(_size, kept[:start]))
        del kept[:start]
    return kept


def outdate_reads(transcript: list[Entry]) -> None:
    for entry in transcript:
        for answer in entry.get("answers", ()):
            answer["fresh_until"] = 0


def append(session: Session, entries: list[Entry], *, wrote: bool, paused: Any = None) -> None:
    """To whatever is stored by now, so that two runs at once both count."""
    stored = session.take(Deadline(10))
    earlier = stored.get("transcript", [])
    if wrote:
        outdate_reads(earlier)
    # Encrypted, because a call that waits must keep its exact arguments, secret ones too.
    pause = {"paused": vault.encrypt_json(paused)} if paused else {}
    session.put(stored | {"transcript": within_budget(earlier + entries)} | pause)


def open_conversation(session: Session) -> tuple[list[Entry], Any]:
    """The transcript, and any paused run. Only one request gets that."""
    stored = session.peek()
    if "paused" in stored:
        stored = session.take(Deadline(10))
        session.put({"transcript": stored.get("transcript", [])})
    return stored.get("transcript", []), vault.decrypt_json(stored["paused"]) if "paused" in stored else None


def storable(entry: Entry, secrets: set[str], unstored: set[str]) -> Entry:
    """`unstored` are the ids of calls whose values must not be kept."""
    scrub = Scrubber(secrets).value
    if "user" in entry:
        return {"user": scrub(entry["user"])}
    if "assistant" in entry:
        calls: list[list[Any]] = [
            [call_id, name, {} if call_id in unstored else scrub(_as_object(arguments))]
            for call_id, name, arguments in entry["calls"]
        ]
        return {"assistant": scrub(entry["assistant"]), "calls": calls}
    return {
        "answers": [
            answer | {"value": "[not kept]" if answer["id"] in unstored else scrub(answer["value"])}
            for answer in entry["answers"]
        ]
    }


def _as_object(arguments: Any) -> dict[str, Any]:
    try:
        parsed = redaction.storable(parse_arguments(arguments, False, []))
    except Failure:
        return {}
    return parsed if isinstance(parsed, dict) else {}
