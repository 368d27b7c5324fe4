"""What every action shares: one transaction, the checks of permission, and the change log."""

import contextlib
from collections.abc import Iterator
from typing import Any

from django.db import transaction

from executor.audit.logs import CHANGES, ChangeRow
from executor.core.errors import Failure
from executor.storage import generation
from registry import jsontext
from registry.identity import Identity
from registry.models import Change


@contextlib.contextmanager
def changing() -> Iterator[None]:
    """Open the transaction for one change. Changes happen one at a time, on all servers.

    It renews the generation, so every process drops its cached lookups.
    """
    with transaction.atomic():
        generation.renew()
        yield


def log_change(
    actor: Identity, action: str, subject_type: str, subject: str, before: Any, after: Any
) -> None:
    """Add a signed row to the change log, unless `before` and `after` are equal."""
    if before == after:
        return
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
