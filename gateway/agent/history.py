"""A conversation, kept in its session and within a budget."""

from typing import Any

from executor.config import config
from executor.deadline import Deadline
from executor.sessions import Session
from gateway.agent.models import Entry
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


def append(session: Session, entries: list[Entry]) -> None:
    """To whatever is stored by now, so that two runs at once both count."""
    earlier = session.take(Deadline(10)).get("transcript", [])
    session.put({"transcript": within_budget(earlier + entries)})
