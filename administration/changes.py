"""What every action shares: one transaction, the checks of permission, and the change log."""

import abc
import contextlib
import enum
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction

from administration import access_alerts
from executor.audit.logs import CHANGES, ChangeRow
from executor.core.errors import Failure
from executor.guards.approval_review import mark_out_of_date
from executor.storage import generation
from registry import jsontext
from registry.identity import Identity
from registry.models import Change


class Severity(enum.Enum):
    BREAKS = enum.auto()  # Something that works will stop working.
    SETS_DRAFT_ASIDE = enum.auto()
    NOTE = enum.auto()  # It is worth saying, but it is what the change was made for, or harms nothing.


@dataclass(frozen=True)
class Consequence:
    """What a change means for those who depend on its subject."""

    subject: str
    message: str
    severity: Severity = Severity.BREAKS
    from_traffic: bool = False  # The message has counts or names that may differ a moment later.

    def sentence(self, about: str | None = None) -> str:
        return self.message if self.subject == about else f"{self.subject}: {self.message}"


@dataclass
class OpenChange:
    """A change whose transaction has not ended."""

    logged: list[Change] = field(default_factory=list)
    noted: Sequence[Consequence] = ()  # These were found outside the transaction.
    is_dry_run: bool = False  # It will be rolled back, and only reported.
    is_provisional: bool = False  # It will be rolled back and made again, so nobody need look at it yet.


class ChangeObserver(abc.ABC):
    @abc.abstractmethod
    def before_commit(self, change: OpenChange) -> None:
        """Sees the registry as the change leaves it. Raising undoes the change."""


_observer: ContextVar[ChangeObserver | None] = ContextVar("observer", default=None)
_open_change: ContextVar[OpenChange | None] = ContextVar("open change", default=None)


@contextlib.contextmanager
def observing(observer: ChangeObserver) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


@contextlib.contextmanager
def changing() -> Iterator[OpenChange]:
    """Open the transaction for one change. Changes happen one at a time, on all servers.

    It renews the generation, so every process drops its cached lookups. A change within another is logged, and
    shown to the observer, as a part of that one.
    """
    change = OpenChange()
    with transaction.atomic():
        generation.renew()
        if _open_change.get():
            yield change
            return
        token = _open_change.set(change)
        try:
            yield change
        finally:
            _open_change.reset(token)
        if (observer := _observer.get()) and not change.is_provisional:
            observer.before_commit(change)
        if not (change.is_dry_run or change.is_provisional):
            access_alerts.announce(change.logged)
        # The review reads every open approval, and none can depend on what has just been created.
        if not (change.logged and all(row.action == "create" for row in change.logged)):
            # A failure here must not make a committed change look refused. A periodic task makes up for it.
            transaction.on_commit(mark_out_of_date, robust=True)


def log_change(
    actor: Identity, action: str, subject_type: str, subject: str, before: Any, after: Any
) -> Change | None:
    """Add a signed row to the change log and return it, unless `before` and `after` are equal."""
    if before == after:
        return None
    change = Change(
        actor=actor.name,
        action=action,
        subject_type=subject_type,
        subject=subject,
        before=before,
        after=after,
    )
    # The row is saved first because the signature covers its id. Otherwise a copy would pass for genuine.
    change.save()
    row = ChangeRow(
        at=change.at,
        id=change.pk,
        actor=actor.name,
        action=action,
        subject_type=subject_type,
        subject=subject,
        before=jsontext.dumps(before),
        after=jsontext.dumps(after),
    )
    change.signature = CHANGES.sign(row)
    change.save(update_fields=["signature"])
    if open_change := _open_change.get():
        open_change.logged.append(change)
    return change


def require(actor: Identity, permission: str, owner: str | None, doing: str) -> None:
    """Raise `forbidden` unless the actor has the permission over what the role `owner` owns.

    `doing` begins the message, as in "Deleting a role".
    """
    if not actor.may(permission, owner):
        scope = f"in the role {owner}, or with scope all" if owner else "with scope all"
        raise Failure("forbidden", f"{doing} needs the {permission} permission {scope}.")


def require_somewhere(actor: Identity, permission: str, doing: str) -> None:
    """Raise `forbidden` unless the actor has the permission in at least one role."""
    if not actor.may_somewhere(permission):
        raise Failure("forbidden", f"{doing} needs the {permission} permission.")
