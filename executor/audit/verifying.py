"""Finds the first record of each log that was altered, removed or inserted.

It keeps one bit in memory for each record, so it can check a log of any length.
"""

import itertools
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from executor.audit.logs import CALLS, LOGS, Log, StoredRecord, superseded_positions
from executor.audit.sealing import (
    STILL_RUNNING,
    SealEntry,
    SealRow,
    latest_seal,
    seals_between,
    without_superseded,
)
from executor.core.errors import Failure, printable
from executor.storage.group_commit import placeholders, read

_BATCH_SIZE = 500
_BEFORE_ANY_POSITION = -(2**63)  # A forged record may have a negative position.
_CHECKPOINT = re.compile(r"calls:([0-9]{1,18}):([0-9a-f]*),changes:([0-9]{1,18}):([0-9a-f]*)")
_EMPTY_CHECKPOINT = "calls:0:,changes:0:"
_SIGNATURE_LENGTH = 32


class Checkpoint(NamedTuple):
    """A seal that was once the latest of its log. Kept elsewhere, it shows if the log's end is cut off."""

    number: int
    signature: str


class Finding(NamedTuple):
    position: int
    message: str


@dataclass
class Verdict:
    """The result of a verification. It is stored as JSON under these field names."""

    findings: list[str] = field(default_factory=list)
    records: int = 0
    sealed: int = 0
    checkpoint: str = ""
    named_records: list[dict[str, Any]] = field(
        default_factory=list
    )  # Each has a finding, its log and its position.


class _BrokenChain(Exception):
    pass


class _PositionSet:
    """A set of integers, held as bit masks of 1,024 bits each. It iterates in ascending order."""

    _BLOCK_BITS = 1024

    def __init__(self) -> None:
        self._blocks: defaultdict[int, int] = defaultdict(int)

    def add(self, position: int) -> None:
        block, bit = divmod(position, self._BLOCK_BITS)
        self._blocks[block] |= 1 << bit

    def discard(self, position: int) -> None:
        block, bit = divmod(position, self._BLOCK_BITS)
        self._blocks[block] &= ~(1 << bit)

    def __iter__(self) -> Iterator[int]:
        for block, mask in sorted(self._blocks.items()):
            for bit in range(mask.bit_length()):
                if mask & (1 << bit):
                    yield block * self._BLOCK_BITS + bit


def parse_checkpoint(text: str | None) -> list[Checkpoint]:
    """Return one checkpoint for each of `LOGS`, from the text that an earlier verification printed."""
    match = _CHECKPOINT.fullmatch(_EMPTY_CHECKPOINT if text is None else text.strip().lower())
    if match is None:
        raise Failure(
            "invalid_input", "That is not a checkpoint. One looks like calls:12:3fa9…,changes:4:07be…."
        )
    checkpoints = [Checkpoint(int(match[1]), match[2]), Checkpoint(int(match[3]), match[4])]
    if any(len(each.signature) != (_SIGNATURE_LENGTH if each.number else 0) for each in checkpoints):
        raise Failure(
            "invalid_input", "That checkpoint is cut off, or has too much in it. Copy the whole line again."
        )
    return checkpoints


def verify(checkpoint_text: str | None, progress: Callable[[int], None]) -> Verdict:
    """Check both logs. `progress` is called now and then with the number of records read."""
    checkpoints = parse_checkpoint(checkpoint_text)
    while True:
        heads = {log.name: latest_seal(log) for log in LOGS}
        verdict = Verdict()
        for log, checkpoint in zip(LOGS, checkpoints, strict=True):
            verdict.findings += _check_log(log, heads[log.name], checkpoint, verdict, progress)
        verdict.checkpoint = ",".join(f"{head.log}:{head.number}:{head.signature}" for head in heads.values())
        # Records that were pruned during the check look removed, so in that case it starts again.
        if not verdict.findings or latest_seal(CALLS).floor == heads[CALLS.name].floor:
            return verdict


def _check_log(
    log: Log[Any], head: SealRow, checkpoint: Checkpoint, verdict: Verdict, progress: Callable[[int], None]
) -> list[str]:
    """Describe the first record that was tampered with, and the first break in the chain, if there are any."""
    unsealed, forged = _check_signatures(log, verdict, progress)
    findings: list[Finding] = []
    chain_errors = []
    remaining = _sealed_entries(log, head, checkpoint)
    try:
        while entries := list(itertools.islice(remaining, _BATCH_SIZE)):
            signatures = _stored_signatures(log, [entry.position for entry in entries])
            if log is CALLS and len(signatures) < len(entries):
                entries = without_superseded(entries)
            verdict.sealed += len(entries)
            progress(verdict.records)
            for entry in entries:
                unsealed.discard(entry.position)
                is_forged = forged is not None and entry.position == forged.position
                if is_forged or not entry.matches(signatures.get(entry.position)):
                    name = _describe(log, entry.position, uuid.UUID(bytes=entry.call_id))
                    fate = "altered" if entry.position in signatures else "removed"
                    # Only the earliest is reported, so only that one is kept.
                    findings = [min([*findings, Finding(entry.position, f"{name} was {fate}.")])]
        findings += _check_unsealed(log, head, unsealed)
    except _BrokenChain as error:
        chain_errors = [str(error)]
    if forged and all(finding.position != forged.position for finding in findings):
        name = _describe(log, forged.position, forged.row.id)
        findings.append(Finding(forged.position, f"{name} was inserted, or changed before it was sealed."))
    if not findings:
        return chain_errors
    first = min(findings)
    verdict.named_records.append({"finding": first.message, "log": log.name, "position": first.position})
    return [first.message, *chain_errors]


def _check_signatures(
    log: Log[Any], verdict: Verdict, progress: Callable[[int], None]
) -> tuple[_PositionSet, StoredRecord[Any] | None]:
    """Return the positions of the records before the first with a wrong signature, and that record, if any."""
    positions = _PositionSet()
    after = _BEFORE_ANY_POSITION
    while records := log.select_after(after, _BATCH_SIZE):
        for record in records:
            if not log.is_genuine(record):
                return positions, record
            positions.add(record.position)
        after = records[-1].position
        verdict.records += len(records)
        progress(verdict.records)
    return positions, None


def _sealed_entries(log: Log[Any], head: SealRow, checkpoint: Checkpoint) -> Iterator[SealEntry]:
    """Yield the entries of each seal that is not pruned. Raises _BrokenChain at the first seal that is wrong."""
    if head.number and not head.is_genuine:
        raise _BrokenChain(f"Seal {head.number} of the {log.name} was altered.")
    previous_number = head.floor
    previous_signature = None
    for seal in seals_between(log, head.floor, head.number):
        if seal.number != previous_number + 1:
            raise _BrokenChain(f"Seal {previous_number + 1} of the {log.name} was removed.")
        if not seal.is_genuine or previous_signature not in (None, seal.previous):
            raise _BrokenChain(f"Seal {seal.number} of the {log.name} was altered.")
        if seal.number == checkpoint.number and seal.signature != checkpoint.signature:
            raise _BrokenChain(
                f"The {log.name} were cut or rewritten: seal {seal.number} is not the checkpoint's."
            )
        previous_number = seal.number
        previous_signature = seal.signature
        yield from seal.unpack_entries()
    if head.number < checkpoint.number:
        raise _BrokenChain(
            f"The tail of the {log.name} was cut: they end at seal {head.number}, "
            f"before the checkpoint's {checkpoint.number}."
        )


def _check_unsealed(log: Log[Any], head: SealRow, unsealed: _PositionSet) -> Iterator[Finding]:
    """Find running calls whose record is gone, and the first record that the chain passed without sealing."""
    waiting = head.waiting_positions()
    running = sorted(position for position, since in waiting.items() if since == STILL_RUNNING)
    missing = set(running) - _stored_signatures(log, running).keys()
    for position in missing - superseded_positions().keys() if missing else ():
        yield Finding(position, f"Record {position} of the {log.name} was removed while its call ran.")
    # Seals at or below the floor exist only while pruning has yet to delete them and their records.
    for seal in seals_between(log, 0, head.floor):
        if seal.is_genuine:
            for entry in seal.unpack_entries():
                unsealed.discard(entry.position)
    for position in unsealed:
        if position > head.through:
            return
        if position not in waiting and (records := log.select(f"{log.position_column} = ?", position)):
            yield Finding(position, f"{_describe(log, position, records[0].row.id)} was inserted.")
            return


def _stored_signatures(log: Log[Any], positions: Sequence[int]) -> dict[int, str]:
    if not positions:
        return {}
    column = log.position_column
    query = f"SELECT {column}, signature FROM {log.table} WHERE {column} IN {placeholders(len(positions))}"
    return dict(read(query, *positions))


def _describe(log: Log[Any], position: int, call_id: object) -> str:
    return f"Call {printable(str(call_id), 40)} (record {position})" if log is CALLS else f"Change {position}"
