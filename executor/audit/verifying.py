"""Finds the first record of each log that was altered, removed or inserted. It needs one bit for each record."""

import itertools
import json
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from executor.audit.logs import CALLS, LOGS, Log
from executor.audit.sealing import ENTRY, SEEN_RUNNING, Link, head_of, links_of
from executor.core.errors import Failure, printable
from executor.storage.group_commit import placeholders, read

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


class _Positions:
    def __init__(self) -> None:
        self.blocks: defaultdict[int, int] = defaultdict(int)

    def add(self, position: int) -> None:
        self.blocks[position >> 10] |= 1 << (position & 1023)

    def discard(self, position: int) -> None:
        self.blocks[position >> 10] &= ~(1 << (position & 1023))

    def __iter__(self) -> Iterator[int]:
        for block, bits in sorted(self.blocks.items()):
            yield from (block << 10 | bit for bit in range(bits.bit_length()) if bits >> bit & 1)


def _read_records(
    log: Log, verdict: Verdict, progress: Callable[[int], None]
) -> tuple[_Positions, tuple[int, str] | None]:
    """Which there are, up to the first forged one."""
    present, position = _Positions(), -(2**63)
    while rows := log.rows_after(position, _AT_A_TIME):
        for row in rows:
            if not log.is_genuine(row):
                return present, (row[0], row[3])
            present.add(row[0])
        position = rows[-1][0]
        verdict.records += len(rows)
        progress(verdict.records)
    return present, None


def _signatures(log: Log, positions: Sequence[int]) -> dict[int, str]:
    query = f"SELECT {log.position}, signature FROM {log.table} WHERE {log.position} IN {placeholders(len(positions))}"
    return dict(read(query, *positions)) if positions else {}


def _strays(log: Log, head: Link, unsealed: _Positions) -> Iterator[Finding]:
    """Records that the chain has passed without sealing them, and running ones that have gone."""
    waiting = dict(json.loads(head.waiting))
    running = sorted(position for position, since in waiting.items() if since == SEEN_RUNNING)
    for position in set(running) - _signatures(log, running).keys():
        yield Finding(position, f"Record {position} of the {log.name} was removed while its call ran.")
    for link in links_of(log, 0, head.floor):  # Pruning has not reached these yet.
        for entry in ENTRY.iter_unpack(link.entries) if link.is_genuine else ():
            unsealed.discard(entry[0])
    for position in itertools.takewhile(lambda each: each <= head.through, unsealed):
        if position not in waiting and (rows := log.rows(f"{log.position} = ?", position)):
            yield Finding(position, f"{_named(log, position, rows[0][3])} was inserted.")
            return


def _check(log: Log, head: Link, mark: Mark, verdict: Verdict, progress: Callable[[int], None]) -> list[str]:
    unsealed, forged = _read_records(log, verdict, progress)
    found, broken, entries = list[Finding](), [], _entries(log, head, mark)
    try:
        while some := list(itertools.islice(entries, _AT_A_TIME)):
            stored = _signatures(log, [entry[0] for entry in some])
            verdict.sealed += len(some)
            for position, call_id, signature in some:
                unsealed.discard(position)
                if (forged and position == forged[0]) or str(stored.get(position))[:16] != signature.hex():
                    fate = "altered" if position in stored else "removed"
                    name = _named(log, position, uuid.UUID(bytes=call_id))
                    found = [min([*found, Finding(position, f"{name} was {fate}.")])]
        found += _strays(log, head, unsealed)
    except _BrokenChain as error:
        broken = [str(error)]
    if forged and all(each.position != forged[0] for each in found):
        found.append(
            Finding(forged[0], f"{_named(log, *forged)} was inserted, or changed before it was sealed.")
        )
    return [first.message for first in sorted(found)[:1]] + broken


def marks_in(checkpoint: str | None) -> list[Mark]:
    given = _CHECKPOINT.fullmatch("calls:0:,changes:0:" if checkpoint is None else checkpoint.strip().lower())
    if given is None:
        raise Failure(
            "invalid_input", "That is not a checkpoint. One looks like calls:12:3fa9…,changes:4:07be…."
        )
    return [(int(given[1]), given[2]), (int(given[3]), given[4])]


def verify(checkpoint: str | None, progress: Callable[[int], None]) -> Verdict:
    marks = marks_in(checkpoint)
    while True:
        heads, verdict = [head_of(log) for log in LOGS], Verdict()
        for log, head, mark in zip(LOGS, heads, marks, strict=True):
            verdict.findings += _check(log, head, mark, verdict, progress)
        verdict.checkpoint = ",".join(f"{head.log}:{head.number}:{head.signature}" for head in heads)
        if (
            not verdict.findings or head_of(CALLS).floor == heads[0].floor
        ):  # Otherwise pruning got in between.
            return verdict
