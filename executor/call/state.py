"""The state of a call: a few small objects, each filled in by one step of the pipeline."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from executor.call.approval import ApprovalGrant
from executor.call.effects import Effects
from executor.call.ids import new_id
from executor.call.program import ProgramRun
from executor.call.request import Call
from executor.catalog.canaries import CanarySide
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry
from executor.core.errors import Detail, Failure, printable
from executor.limits.rate_limits import Allowance
from executor.redaction.trail import RedactionTrail, ToolRedaction
from executor.sdk.attachments import Attachments, reattach
from executor.telemetry.tracing import Trace
from registry import jsontext


class Resolution(NamedTuple):
    """The tool and the version that a call names."""

    # This is set even if the caller may not see the tool, so that the refusal is recorded under its policy.
    entry: CatalogEntry | None = None
    version: CompiledVersion | None = None
    lookalikes: tuple[CatalogEntry, ...] = ()  # For an unknown name, these are the tools that it may mean.
    refusal: Failure | None = None  # This says why the tool, or the version asked for, cannot be called.
    canary_side: CanarySide | None = None  # This is set if a canary chose the version, whether old or new.

    @property
    def version_number(self) -> int | None:
        return self.version.number if self.version else None

    @property
    def stores_values(self) -> bool:
        if self.entry and not self.entry.store_values:
            return False
        return not self.lookalikes or all(entry.store_values for entry in self.lookalikes)


@dataclass(slots=True)
class Arguments:
    values: dict[str, Any] | None = None  # They are parsed, bound and repaired, as far as that succeeded.
    repairs: list[Detail] = field(default_factory=list)
    are_valid: bool = False

    def canonical(self, version: CompiledVersion) -> str:
        """Text that is equal for the same call made again. A bound request id is left out, as it differs."""
        assert self.values is not None
        bound = version.definition.bind
        return jsontext.canonical(
            {name: value for name, value in self.values.items() if bound.get(name) != "request_id"}
        )


@dataclass(slots=True)
class Admission:
    """What the guards counted or took for the call. If it has no effect, all but the rate limit is given back."""

    rate_limit: Allowance | None = None
    quota: Allowance | None = None
    claimed_key: bool = False
    approval_id: str = ""  # The call took this approval, ran under it, or was refused because of it.
    grant: ApprovalGrant | None = None  # This is set only if the call itself took the approval.
    # These rules refused the call or made it need approval: for its record, and as its caller may see them.
    rules: list[dict[str, Any]] = field(default_factory=list)
    shown_rules: list[dict[str, Any]] = field(default_factory=list)


@dataclass(slots=True)
class Privacy:
    """What must stay out of the call's record."""

    secret_inputs: set[str] = field(default_factory=set)  # A workflow passes these arguments on as secrets.
    secrets: set[str] = field(default_factory=set)  # The tools that it called took or returned these.
    # The caller may have meant any of these, and each takes secrets or passes them on.
    versions_with_secrets: list[CompiledVersion] = field(default_factory=list)
    reaches_unstored_tool: bool = False  # It can lead to a tool whose values are not stored.
    redaction: ToolRedaction | None = None  # This is set if the tool itself has a `redact` policy.
    trail: RedactionTrail | None = None
    is_known: bool = False  # A call that fails before this is set has no schema to be masked by.


class Attempt(TypedDict):
    outcome: str
    message: NotRequired[str]
    duration_ms: float
    steps: NotRequired[dict[str, str]]  # For each step of a workflow, this has the id of its call.


class Exchange(TypedDict):
    """A request to a connection or a tool, with its answer, in the form of a saved test's `replies`."""

    to: str
    request: dict[str, Any]
    result: NotRequired[Any]
    attachments: NotRequired[list[dict[str, Any]]]  # These summarize the files in the result.
    error: NotRequired[str]
    message: NotRequired[str]
    omitted: NotRequired[Literal["answer"]]  # The answer was too large to keep.


class OmittedRequests(TypedDict):
    """Stands for the requests that were too large to keep."""

    omitted: Literal["requests"]
    count: int


class RolledBack(TypedDict):
    """What a statement would have changed, if it had not run in a trial."""

    tool: str
    connection: str
    affected: int


@dataclass(slots=True)
class RunLog:
    """What happened while the tool ran, for its record."""

    attempts: list[Attempt] = field(default_factory=list)
    exchanges: list[Exchange | OmittedRequests] = field(default_factory=list)
    output: list[str] = field(default_factory=list)
    build_id: str | None = None  # This is set if the result was made in an environment.
    # This includes those of the tools that it called.
    rolled_back: list[RolledBack] = field(default_factory=list)


@dataclass(slots=True)
class Outcome:
    result: Any = None
    result_text: str = "null"
    attachments: Attachments | None = None
    counted_bytes: int = 0  # The result takes this much of its request's budget.
    cached: bool = False
    failure: Failure | None = None
    replay: dict[str, Any] | None = None  # This is the stored reply to an earlier call with the same key.
    duration_ms: float = 0.0
    # The record starts from these, because a secret is not recognised once a part of it is redacted.
    unredacted_result: Any = None
    unredacted_failure: Failure | None = None


@dataclass(slots=True)
class CallState:
    call: Call
    call_id: str = field(default_factory=new_id)
    started_at: float = field(default_factory=time.time)
    started_monotonic: float = field(default_factory=time.monotonic)
    trace: Trace | None = None  # This names the call's own span.
    has_running_record: bool = False

    resolution: Resolution = Resolution()  # noqa: RUF009 (It is immutable.)
    privacy: Privacy = field(default_factory=Privacy)
    arguments: Arguments = field(default_factory=Arguments)
    admission: Admission = field(default_factory=Admission)
    effects: Effects = field(default_factory=Effects)
    run_log: RunLog = field(default_factory=RunLog)
    outcome: Outcome = field(default_factory=Outcome)
    program: ProgramRun | None = None

    @property
    def request_id(self) -> str:
        return self.call.request_id or self.call_id

    @property
    def tool(self) -> str:
        """The name as sent, made safe to store and to show."""
        return printable(self.call.tool, 256)

    @property
    def failure(self) -> Failure | None:
        return self.outcome.failure

    @property
    def result(self) -> Any:
        return self.outcome.result

    @property
    def result_with_files(self) -> Any:
        """The result as another tool gets it, with each file in its place."""
        return reattach(self.outcome.result, self.outcome.attachments)

    @property
    def status(self) -> int:
        """The HTTP status of the reply."""
        failure = self.outcome.failure
        return failure.status if failure else 200

    @property
    def outcome_code(self) -> str:
        """The outcome as the audit log names it."""
        if self.outcome.replay:
            return "replayed"
        if self.outcome.failure:
            return self.outcome.failure.code
        return "dry_run" if self.call.dry_run else "ok"

    @property
    def policy_stores_values(self) -> bool:
        """Whether the policies of this tool and of the tools above it let values be stored."""
        parent = self.call.parent
        return self.resolution.stores_values and (parent is None or parent.stores_values)

    @property
    def may_store_values(self) -> bool:
        """Whether the call's arguments and result may be kept anywhere."""
        privacy = self.privacy
        return privacy.is_known and not privacy.reaches_unstored_tool and self.policy_stores_values

    def document(self) -> dict[str, Any]:
        """The reply, as REST sends it."""
        outcome = self.outcome
        if outcome.replay:
            return outcome.replay
        head = {"ok": outcome.failure is None, "call_id": self.call_id, "tool": self.tool}
        if self.program:
            head |= self.program.reply_fields()
        if outcome.failure:
            return head | {"error": outcome.failure.document()}
        return head | {
            "version": self.resolution.version_number,
            "result": outcome.result,
            **(outcome.attachments.reply_fields() if outcome.attachments else {}),
            "cached": outcome.cached,
            "duration_ms": outcome.duration_ms,
            **({"dry_run": True, "repairs": self.arguments.repairs} if self.call.dry_run else {}),
            **(
                {"rules": self.admission.shown_rules}
                if self.call.dry_run and self.admission.shown_rules
                else {}
            ),
        }

    def text(self) -> str:
        return jsontext.dumps(self.document())
