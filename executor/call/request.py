"""What a door hands to the pipeline."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from executor.call.approval import InheritedApproval
from executor.call.saved_test import TestRun
from executor.catalog.canaries import Audience
from executor.catalog.compiled import CompiledVersion
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure
from executor.core.progress import Progress
from executor.limits.result_budget import ResultBudget
from executor.redaction.trail import RedactionTrail
from executor.telemetry.tracing import Trace
from registry.identity import Identity

DEFAULT_HOST = "127.0.0.1:8000"


@dataclass(frozen=True, slots=True)
class ParentCall:
    """All that a nested call knows about the call whose tool made it."""

    call_id: str
    depth: int  # This is 1 if the parent came in by a door, and one more for each call above it.
    holds_worker: bool  # The parent, or a call above it, keeps a sandbox worker while it waits.
    thread_slot: threading.Lock  # The nested call that runs in the parent's share of the threads holds this.
    stores_values: bool
    secrets: Callable[[], set[str]]  # The parent may learn more from its other calls meanwhile.
    approval: InheritedApproval | None
    call_counter: Iterator[int]  # All the calls below the outermost one share this.
    is_trial: bool
    is_program: bool = False  # The parent is the caller's own program, and not a tool.


@dataclass(slots=True)
class Call:
    """A request to call one tool."""

    identity: Identity
    tool: str
    arguments: Any  # They are as sent: an object, JSON text, or None.
    door: str
    key_id: str = ""
    user_id: str | None = None
    session_id: str | None = None
    request_id: str | None = None
    version: int | None = None  # The caller has pinned this version.
    dry_run: bool = False
    idempotency_key: str | None = None
    key_is_for_writes: bool = False  # The key is ignored if the call can be repeated at no harm.
    trace: Trace | None = None  # The call's span becomes a child of this one.
    host: str = DEFAULT_HOST  # Links use this, unless the public address is set.

    # The door has already refused the call. It still counts against the limit, and is recorded.
    refusal: Failure | None = None
    # An editor runs this definition instead of the published one, without the rate limit or the cache.
    trial: CompiledVersion | None = None
    # This is set for a saved test, and for the calls that it leads to.
    test_run: TestRun | None = None
    parent: ParentCall | None = None
    is_program: bool = False  # It runs the code in its arguments, and no stored tool.

    position: int = 0  # The calls of one request share an idempotency key, and differ in this.
    listed_before: Sequence[str] = ()  # Its batch, turn or workflow lists calls to these tools before it.
    known_secrets: set[str] | None = None  # Other calls of the same request took or returned these.
    trail: RedactionTrail | None = None  # Its arguments may come from calls that met these policies.
    result_budget: ResultBudget | None = None  # The request holds this call's result beside others.
    takes_aliases: bool = False  # Arguments may come under the names that a model provider was given.
    repairs: Sequence[Detail] = ()  # The door has already made these.
    waits_for_worker: bool = False  # A long call waits for a sandbox worker, where another is refused.

    within: Deadline | None = None  # The call ends early if this passes or is cancelled.
    on_start: Callable[[], None] | None = None
    on_chunk: Callable[[Any], None] | None = None
    on_progress: Callable[[Progress], None] | None = None

    @property
    def is_trial(self) -> bool:
        """Whether it is an editor's run or a saved test, or is made for one. SQL statements are then rolled back."""
        return self.trial is not None or (self.parent is not None and self.parent.is_trial)

    @property
    def audience(self) -> Audience | None:
        """Whom a canary takes the call to be for. A trial is for nobody, so it calls only published versions."""
        return None if self.is_trial else Audience(self.identity.name, self.user_id)

    @property
    def is_chosen_by_caller(self) -> bool:
        """Whether the caller named the tool, in a request or a program. Their toolset then applies."""
        return self.parent is None or self.parent.is_program

    @property
    def is_long(self) -> bool:
        """Whether it was taken from the queue. The calls that its tool makes wait for workers too, but are not long."""
        return self.waits_for_worker and self.parent is None


def approval_url(approval_id: str, host: str) -> str:
    site = config.public_url.rstrip("/") or f"http://{host or DEFAULT_HOST}"
    return f"{site}/approvals/{approval_id}"
