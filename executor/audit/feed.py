"""Reads the ended calls in the order in which they were sealed.

Positions cannot give that order: a call may end long after its record was numbered, and PostgreSQL may commit a later
position first. Seals are appended one at a time and never change, and each ended record is in exactly one.
"""

import hashlib
import itertools
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import Exists, OuterRef, QuerySet

from executor.audit.logs import CALLS
from executor.audit.sealing import SealEntry, SealRow, latest_seal, seals_between, without_superseded
from executor.core.errors import Failure, invalid_input, mistake
from registry.models import CallRecord

START = "0"
MAX_EXAMINED = 10_000  # One page looks at no more records than this, however few of them match.
_BATCH_SIZE = 1000
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,9})-([0-9a-f]{16})")


class Cursor(NamedTuple):
    """A place in the chain. The fingerprint tells this seal from one that got the same number after a restore."""

    seal: int
    unread: int  # How many of that seal's entries are still to come.
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.seal}-{self.unread}-{self.fingerprint}"


class FeedItem(NamedTuple):
    record: CallRecord
    cursor: Cursor  # The place just after this record.


@dataclass
class Page:
    cursor: Cursor
    items: list[FeedItem] = field(default_factory=list)
    has_more: bool = False
    removed_ids: list[str] = field(default_factory=list)  # These calls were sealed, but their record is gone.
    has_damaged_seal: bool = False

    def warnings(self, *, name_calls: bool) -> list[str]:
        """Nobody can tell whose a removed call was, so only a reader of the whole log may learn its id."""
        advice = "Run toolcrib audit verify."
        found = []
        if self.removed_ids:
            names = f": {', '.join(self.removed_ids)}" if name_calls else ""
            found.append(f"Records were removed from the database, and are missing here{names}. {advice}")
        if self.has_damaged_seal:
            found.append(f"A seal was altered or removed, and its calls are missing here. {advice}")
        return found


class _Step(NamedTuple):
    cursor: Cursor  # The place after this step.
    entry: SealEntry | None = None
    is_damaged: bool = False


def parse_cursor(text: str, name: str = "after") -> Cursor | None:
    """Return None for the start. `name` says, in an error, where the text came from."""
    text = text.strip().lower()
    if text == START:
        return None
    if match := _CURSOR.fullmatch(text):
        return Cursor(int(match[1]), int(match[2]), match[3])
    message = "Not a cursor of the feed. Give 0 to start, and then the last `cursor` that you got, whole."
    raise invalid_input([mistake(name, message)])


def read_page(calls: QuerySet[CallRecord], after: Cursor | None, limit: int) -> Page:
    """Return up to `limit` of these calls. Raises `stale_cursor` if the log no longer continues from `after`."""
    while True:
        head = latest_seal(CALLS)
        start = after or _oldest_place(head)
        page = Page(start)
        if _continues_from(start, head):
            _fill(page, calls, head, limit)
            # Pruning or a restore may have taken records away while they were read.
            if _is_unchanged(head):
                return page
        elif after and _is_unchanged(head):
            raise _stale_cursor(after, head)


def _fingerprint(signature: object) -> str:
    """A column that was tampered with may hold anything, and a cursor must still have its form."""
    return hashlib.sha256(ascii(signature).encode()).hexdigest()[:16]


def _floor(head: SealRow) -> int:
    return head.floor if head.is_genuine else 0


def _first_seal(after: int, head: SealRow) -> SealRow | None:
    return next(seals_between(CALLS, after, min(after + 1, head.number)), None)


def _seals_after(number: int, head: SealRow) -> Iterator[SealRow]:
    """Read a few at first, since one seal of a busy log may fill the page."""
    count = 4
    while number < head.number:
        through = min(number + count, head.number)
        yield from seals_between(CALLS, number, through)
        number = through
        count *= 4


def _oldest_place(head: SealRow) -> Cursor:
    oldest = _first_seal(_floor(head), head) or SealRow(CALLS.name)
    return Cursor(_floor(head), 0, _fingerprint(oldest.previous))


def _continues_from(cursor: Cursor, head: SealRow) -> bool:
    if cursor.seal <= _floor(head):  # That seal is gone, but the next one names it.
        return cursor == _oldest_place(head)
    seal = _first_seal(cursor.seal - 1, head) if cursor.seal <= head.number else None
    if seal is None or _fingerprint(seal.signature) != cursor.fingerprint:
        return False
    return not (cursor.unread and seal.is_genuine) or cursor.unread < len(list(seal.unpack_entries()))


def _is_unchanged(head: SealRow) -> bool:
    """Return whether the chain has only grown since this seal was its latest."""
    latest = latest_seal(CALLS)
    if _floor(latest) != _floor(head):
        return False
    same_number = latest if latest.number == head.number else _first_seal(head.number - 1, head)
    return not head.number or (same_number is not None and same_number.signature == head.signature)


def _stale_cursor(cursor: Cursor, head: SealRow) -> Failure:
    if _floor(head) and (cursor.seal < _floor(head) or (cursor.seal == _floor(head) and cursor.unread)):
        message = (
            "The log has been pruned past this cursor, so calls that you have not read may be gone. "
            "To go on from the oldest call that is left, start again from 0."
        )
        return Failure("stale_cursor", message, extra={"reason": "pruned"})
    message = (
        "This cursor is not a place in this log: the database was restored from an earlier backup, or the cursor "
        "is from another installation or was changed. Start again from 0, and drop the calls whose id you have."
    )
    return Failure("stale_cursor", message, extra={"reason": "diverged"})


def _steps(start: Cursor, head: SealRow) -> Iterator[_Step]:
    """Yield a step for each entry, and one for a seal without any, so that the cursor passes that too."""
    previous = start.seal - 1 if start.unread else start.seal
    for seal in _seals_after(previous, head):
        is_genuine = seal.is_genuine
        is_damaged = not is_genuine or seal.number != previous + 1
        previous = seal.number
        entries = list(seal.unpack_entries()) if is_genuine else []
        if seal.number == start.seal:
            entries = entries[-start.unread :]
        fingerprint = _fingerprint(seal.signature)
        if not entries:
            yield _Step(Cursor(seal.number, 0, fingerprint), None, is_damaged)
        for count, entry in enumerate(entries, 1):
            yield _Step(
                Cursor(seal.number, len(entries) - count, fingerprint), entry, is_damaged and count == 1
            )


def _fill(page: Page, calls: QuerySet[CallRecord], head: SealRow, limit: int) -> None:
    steps = itertools.islice(_steps(page.cursor, head), MAX_EXAMINED)
    wanted: list[tuple[SealEntry, Cursor]] = []
    gone: list[SealEntry] = []
    while len(wanted) < limit and (batch := list(itertools.islice(steps, _BATCH_SIZE))):
        matches = _matches(calls, [step.entry.position for step in batch if step.entry])
        for cursor, entry, is_damaged in batch:
            page.cursor = cursor
            page.has_damaged_seal |= is_damaged
            if entry and entry.position not in matches:
                gone.append(entry)
            elif entry and matches[entry.position]:
                wanted.append((entry, cursor))
                if len(wanted) == limit:
                    break
    records = CallRecord.objects.prefetch_related("subject__owner").in_bulk(
        [entry.position for entry, _ in wanted]
    )
    page.items = [
        FeedItem(records[entry.position], cursor) for entry, cursor in wanted if entry.position in records
    ]
    if gone := gone + [entry for entry, _ in wanted if entry.position not in records]:
        page.removed_ids = [str(uuid.UUID(bytes=entry.call_id)) for entry in without_superseded(gone)]
    page.has_more = bool(page.cursor.unread) or page.cursor.seal < head.number


def _matches(calls: QuerySet[CallRecord], positions: list[int]) -> dict[int, bool]:
    """Map each of these positions that has a record to whether that is one of `calls`."""
    # As a subquery, a filter cannot lead the database to scan all of its own index.
    is_wanted = Exists(calls.filter(pk=OuterRef("pk")))
    return dict(
        CallRecord.objects.filter(pk__in=positions).annotate(wanted=is_wanted).values_list("pk", "wanted")
    )
