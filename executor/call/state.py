"""What a door hands to the pipeline, and what it gets back."""

import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from executor.call.saved_test import TestRun
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import CatalogEntry
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure, printable
from executor.limits.rate_limits import Allowance
from executor.telemetry.tracing import Trace
from registry import jsontext
from registry.identity import Identity

_NOT_BEGUN = Deadline(0)


def new_id() -> str:
    """A version 7 UUID. Ids made close in time sort close together, which keeps the log's indexes compact."""
    moment, noise = f"{time.time_ns() // 1_000_000:012x}", f"{random.getrandbits(72):018x}"
    return f"{moment[:8]}-{moment[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


@dataclass(slots=True)
class Call:
    identity: Identity
    tool: str
    arguments: Any  # As sent: an object, JSON text, or nothing.
    door: str
    key_id: str = ""
    user_id: str | None = None
    session_id: str | None = None
    request_id: str | None = None
    version: int | None = None
    dry_run: bool = False
    refusal: Failure | None = None  # The door could not read the request; that too is limited and recorded.
    trial: CompiledVersion | None = None  # An editor's run of this definition, without its policy or cache.
    test_run: TestRun | None = None  # Set for a saved test, and for the calls that it leads to.
    idempotency_key: tuple[str, int] | None = None  # As sent, and this call's place in its request.
    secrets: set[str] | None = None  # Known from the other calls of its request.
    host: str = "127.0.0.1:8000"  # For links, unless the public address is set.
    takes_aliases: bool = False  # Parameters may come under the names that providers were given.
    trace: Trace | None = None  # The span that this call belongs under.
    waits_for_worker: bool = False  # A long call, which waits for a sandbox worker rather than be refused.
    parent: "CallState | None" = None  # The call whose tool is making this one.
    within: Deadline | None = None  # Ends this call early, if it passes or is cancelled.
    on_start: Callable[["CallState"], None] | None = None
    on_chunk: Callable[[Any], None] | None = None


@dataclass(slots=True)
class CallState:
    """Filled in as the call passes through the pipeline."""

    call: Call
    call_id: str = field(default_factory=new_id)
    started_at: float = field(default_factory=time.time)
    began: float = field(default_factory=time.monotonic)
    trace: Trace | None = None
    entry: CatalogEntry | None = None
    version: CompiledVersion | None = None
    lookalikes: list[CatalogEntry] = field(
        default_factory=list
    )  # For an unknown tool: those it may have meant.
    allowance: Allowance | None = None
    quota: Allowance | None = None
    approval_id: str = ""
    covered: dict[str, int | None] | None = None  # Once approved: the version of each tool that it may reach.
    permits: dict[str, bool] = field(default_factory=dict)  # The guarded ones that it has not yet called.
    claimed_key: bool = False
    replay: dict[str, Any] | None = None  # The stored reply to an earlier call with the same key.
    arguments: dict[str, Any] | None = None  # Once parsed, repaired and bound.
    arguments_checked: bool = False
    repairs: list[Detail] = field(default_factory=list)
    deadline: Deadline = _NOT_BEGUN
    recorded_running: bool = False
    ran: bool = False
    in_vain: bool = False  # It was started, but provably did nothing.
    reached_out: bool = False  # It asked something of a connection or a tool,
    may_have_acted: bool = False  # and not all of that was provably harmless.
    exchanges: list[Detail] = field(default_factory=list)
    attempts: list[Detail] = field(default_factory=list)
    used_session: bool = False
    secret_inputs: Collection[str] = ()  # The arguments that a workflow passes on as secrets.
    secrets: set[str] = field(default_factory=set)  # Those that the tools it called took or returned.
    met_unstored: bool = False  # It calls a tool whose values are not stored.
    nested_calls: int = 0  # At any depth below this one.
    has_acted: bool = False  # An upstream or a nested tool has accepted a change.
    output: list[str] = field(default_factory=list)
    result: Any = None
    result_text: str = "null"
    cached: bool = False
    failure: Failure | None = None
    duration_ms: float = 0.0

    @property
    def request_id(self) -> str:
        return self.call.request_id or self.call_id

    @property
    def tool(self) -> str:
        return printable(self.call.tool, 256)

    @property
    def outcome(self) -> str:
        if self.replay:
            return "replayed"
        return self.failure.code if self.failure else "dry_run" if self.call.dry_run else "ok"

    @property
    def status(self) -> int:
        return self.failure.status if self.failure else 200

    @property
    def took_effect(self) -> bool:
        """Whether this call uses up a quota, an approval or an idempotency key."""
        return self.ran and not self.in_vain

    @property
    def stores_values(self) -> bool:
        if self.lookalikes and not all(entry.store_values for entry in self.lookalikes):
            return False
        parent = self.call.parent
        return (self.entry is None or self.entry.store_values) and (parent is None or parent.stores_values)

    def repeatable_arguments(self) -> str:
        """The arguments as text that is equal for the same call made again."""
        assert self.version and self.arguments is not None
        bound = self.version.definition.bind
        return jsontext.canonical({k: v for k, v in self.arguments.items() if bound.get(k) != "request_id"})

    def lineage(self) -> list["CallState"]:
        """This call, its parent, and so on up."""
        return [self, *(self.call.parent.lineage() if self.call.parent else ())]

    def note_action(self) -> None:
        for each in self.lineage():
            each.has_acted = True

    def note_attempt(self, began: float, failure: Failure | None) -> None:
        outcome = (
            {"outcome": failure.code, "message": printable(failure.message, 500)}
            if failure
            else {"outcome": "ok"}
        )
        self.attempts.append(outcome | {"duration_ms": round((time.monotonic() - began) * 1000, 2)})

    def document(self) -> dict[str, Any]:
        if self.replay:
            return self.replay
        head = {"ok": self.failure is None, "call_id": self.call_id, "tool": self.tool}
        if self.failure:
            return head | {"error": self.failure.document()}
        return head | {
            "version": self.version and self.version.number,
            "result": self.result,
            "cached": self.cached,
            "duration_ms": self.duration_ms,
            **({"dry_run": True, "repairs": self.repairs} if self.call.dry_run else {}),
        }

    def text(self) -> str:
        return jsontext.dumps(self.document())
