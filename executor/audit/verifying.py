"""Finds the first record of each log that was altered, removed or inserted, in constant memory."""

import itertools
import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from executor.audit.logs import CALLS, LOGS, Log
from executor.audit.sealing import ENTRY, Link, head_of, links_of
from executor.errors import Failure, printable
from executor.lanes import places, read

_AT_A_TIME = 500
_CHECKPOINT = re.compile(r"calls:([0-9]{1,18}):([0-9a-f]*),changes:([0-9]{1,18}):([0-9a-f]*)")

Mark = tuple[int, str]


class Finding(NamedTuple):
    position: float
    message: str


@dataclass
class Verdict:
    findings: list[str] = field(default_factory=list)
    records: int = 0
    sealed: int = 0
    checkpoint: str = ""


class _BrokenChain(Exception):
    pass


def _named(log: Log, position: int, call_id: object) -> str:
    return f"Call {printable(str(call_id), 40)} (record {position})" if log is CALLS else f"Change {position}"


def _entries(log: Log, head: Link, mark: Mark) -> Iterator[tuple[int, bytes, bytes]]:
    if head.number and not head.is_genuine:
        raise _BrokenChain(f"Seal {head.number} of the {log.name} was altered.")
    number, signature = head.floor, None
    for link in links_of(log, head.floor, head.number):
        if link.number != number + 1:
            raise _BrokenChain(f"Seal {number + 1} of the {log.name} was removed.")
        if not link.is_genuine or signature not in (None, link.previous):
            raise _BrokenChain(f"Seal {link.number} of the {log.name} was altered.")
        number, signature = link.number, link.signature
        if number == mark[0] and signature != mark[1]:
            raise _BrokenChain(
                f"The {log.name} were cut or rewritten: seal {number} is not the checkpoint's."
            )
        yield from ENTRY.iter_unpack(link.entries)
    if head.number < mark[0]:
        raise _BrokenChain(
            f"The tail of the {log.name} was cut: they end at seal {head.number}, before the checkpoint's {mark[0]}."
        )


def _first_forgery(log: Log, verdict: Verdict, progress: Callable[[int], None]) -> tuple[int, str] | None:
    position = -(2**63)
    while rows := log.rows_after(position, _AT_A_TIME):
        if forged := next((row for row in rows if not log.is_genuine(row)), None):
            return forged[0], forged[3]
        position = rows[-1][0]
        verdict.records += len(rows)
        progress(verdict.records)
    return None


def _check(log: Log, head: Link, mark: Mark, verdict: Verdict, progress: Callable[[int], None]) -> list[str]:
    forged, first, broken = _first_forgery(log, verdict, progress), None, []
    forgery_was_sealed, entries = False, _entries(log, head, mark)
    try:
        while some := list(itertools.islice(entries, _AT_A_TIME)):
            query = f"SELECT {log.position}, signature FROM {log.table} WHERE {log.position} IN {places(len(some))}"
            stored: dict[int, str] = dict(read(query, *(entry[0] for entry in some)))
            verdict.sealed += len(some)
            for position, call_id, signature in some:
                is_forged = forged is not None and position == forged[0]
                forgery_was_sealed |= is_forged
                if is_forged or str(stored.get(position))[:16] != signature.hex():
                    fate = "altered" if position in stored else "removed"
                    found = Finding(
                        position, f"{_named(log, position, uuid.UUID(bytes=call_id))} was {fate}."
                    )
                    first = min(first or found, found)
    except _BrokenChain as error:
        broken = [str(error)]
    if forged and not forgery_was_sealed:
        found = Finding(forged[0], f"{_named(log, *forged)} was inserted, or changed before it was sealed.")
        first = min(first or found, found)
    return ([first.message] if first else []) + broken


def verify(checkpoint: str | None = None, progress: Callable[[int], None] = lambda count: None) -> Verdict:
    given = _CHECKPOINT.fullmatch("calls:0:,changes:0:" if checkpoint is None else checkpoint.strip().lower())
    if given is None:
        raise Failure(
            "invalid_input", "That is not a checkpoint. One looks like calls:12:3fa9…,changes:4:07be…."
        )
    marks = [(int(given[1]), given[2]), (int(given[3]), given[4])]
    while True:
        heads, verdict = [head_of(log) for log in LOGS], Verdict()
        for log, head, mark in zip(LOGS, heads, marks, strict=True):
            verdict.findings += _check(log, head, mark, verdict, progress)
        verdict.checkpoint = ",".join(f"{head.log}:{head.number}:{head.signature}" for head in heads)
        if (
            not verdict.findings or head_of(CALLS).floor == heads[0].floor
        ):  # Otherwise pruning got in between.
            return verdict
