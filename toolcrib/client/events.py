"""The events of a streamed call."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import httpx2


@dataclass(frozen=True)
class Event:
    """`data` is a value that the tool yielded, an MCP server's progress, or in the last event the whole reply."""

    type: Literal["chunk", "progress", "complete"]
    data: Any


def read_event(sent: httpx2.ServerSentEvent) -> Event | None:
    """Return None for a type that a later server may add."""
    match sent.event:
        case "chunk":
            return Event("chunk", json.loads(sent.data)["data"])
        case "progress":
            return Event("progress", json.loads(sent.data))
        case "complete":
            return Event("complete", json.loads(sent.data))
    return None
