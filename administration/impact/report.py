"""Collects the consequences of the changes that one request or command makes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from administration.changes import ChangeObserver, Consequence, observing
from administration.impact.consequences import consequences_of
from registry.identity import Identity
from registry.models import Change

# It is given the consequences before they are committed, and may raise a Failure to undo the change.
Veto = Callable[[Sequence[Consequence]], None]


class Impact(ChangeObserver):
    def __init__(self, actor: Callable[[], Identity], veto: Veto | None) -> None:
        self._actor = actor
        self._veto = veto
        # A change may be made several times before it is committed, so this keeps each consequence once.
        self._found: dict[Consequence, None] = {}

    def before_commit(self, changes: list[Change], noted: Sequence[Consequence], *, dry_run: bool) -> None:
        found = [*consequences_of(self._actor(), changes), *noted]
        subjects = {change.subject for change in changes}
        kept = [consequence for consequence in self._found if consequence.subject not in subjects]
        self._found = dict.fromkeys(kept + found)
        if self._veto and found and not dry_run:
            self._veto(found)

    @property
    def consequences(self) -> list[Consequence]:
        return list(self._found)

    def warnings(self, about: str | None = None) -> list[str]:
        """Each begins with the name of its subject, unless that is the one that the request is `about`."""
        return [consequence.sentence(about) for consequence in self._found]


@contextlib.contextmanager
def assessing(actor: Callable[[], Identity], veto: Veto | None = None) -> Iterator[Impact]:
    """Assesses every change that is made within. `actor` is called only if there is one."""
    impact = Impact(actor, veto)
    with observing(impact):
        yield impact
