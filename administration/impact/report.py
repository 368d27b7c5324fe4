"""Collects the consequences of the changes that one request or command makes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from administration.changes import ChangeObserver, Consequence, OpenChange, observing
from administration.impact.consequences import consequences_of
from registry.identity import Identity

# It is given the consequences before they are committed, and may raise a Failure to undo the change.
Veto = Callable[[Sequence[Consequence]], None]


class Impact(ChangeObserver):
    def __init__(self, actor: Callable[[], Identity], veto: Veto | None) -> None:
        self._actor = actor
        self._veto = veto
        self.consequences: list[Consequence] = []

    def before_commit(self, change: OpenChange) -> None:
        found = [*consequences_of(self._actor(), change.logged), *change.noted]
        if self._veto and not change.is_dry_run:
            self._veto(found)
        self.consequences += found

    def warnings(self, about: str | None = None) -> list[str]:
        """Each begins with the name of its subject, unless that is the one that the request is `about`."""
        return [consequence.sentence(about) for consequence in self.consequences]


@contextlib.contextmanager
def assessing(actor: Callable[[], Identity], veto: Veto | None = None) -> Iterator[Impact]:
    """Assesses every change that is made within. `actor` is called only if there is one."""
    impact = Impact(actor, veto)
    with observing(impact):
        yield impact
