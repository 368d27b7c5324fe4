"""The stages of a call that runs a program. They take the place of `admit` and `perform`."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

from executor.audit import records
from executor.audit.masking import masked_arguments, secrets_in, storable
from executor.call.program import PROGRAM, ProgramCall, ProgramRun
from executor.call.request import Call, ParentCall
from executor.call.state import CallState, Resolution
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.guards import idempotency, rate_limiting
from executor.guards.authentication import authenticate_again, missing_key
from executor.limits import result_budget
from executor.limits.concurrency import ThreadSlot
from executor.pipeline import program_failures
from executor.pipeline.arguments import prepare_arguments
from executor.pipeline.execution import attempt_summary
from executor.pipeline.program_privacy import ProgramPrivacy
from executor.pipeline.redaction import extend_trail
from executor.pipeline.results import accept_result
from executor.pipeline.stored_replies import redact_replay
from executor.sandbox import client
from executor.sandbox.pool import WorkerKey
from registry import jsontext
from registry.identity import RUN_CODE, Identity

_MAX_LISTED_CHARACTERS = 1000  # Longer arguments and results are only in the call's own record.

Process = Callable[[Catalog, CallState], None]


def require_permission(identity: Identity) -> None:
    if identity.anonymous:
        raise missing_key(identity.name)
    if not identity.may_somewhere(RUN_CODE):
        message = (
            f"Running code needs the permission {RUN_CODE}, which {identity.name} does not have. "
            "An admin can add it to one of their roles."
        )
        raise Failure("forbidden", message)


def admit_and_perform(process: Process, catalog: Catalog, state: CallState) -> None:
    """`process` is the pipeline, which each of the program's calls passes through from its start."""
    state.resolution = Resolution(version=PROGRAM)
    state.program = ProgramRun()
    state.privacy.trail = state.call.trail
    if not _admit(catalog, state):
        return
    assert state.arguments.values
    sent: str = state.arguments.values["code"]
    code = sent.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    program_failures.refuse_unreadable(code)
    privacy = ProgramPrivacy(catalog, state, code)
    try:
        with ThreadSlot(state.call.identity.scope, state.call.tool):
            _Runner(state, code, privacy, process).run()
    finally:
        privacy.finish()


def _admit(catalog: Catalog, state: CallState) -> bool:
    """Until it is known which secrets the code may hold, none of it is stored."""
    call = state.call
    if lost_access := authenticate_again(catalog, call):
        raise lost_access
    require_permission(call.identity)
    rate_limiting.count_program(call)
    if call.refusal:
        raise call.refusal
    ignored = catalog.toolset_options(call.identity).ignore_arguments
    prepare_arguments(call, state.request_id, PROGRAM, state.arguments, ignored)
    if call.idempotency_key and idempotency.claim_or_replay(state, call.idempotency_key, PROGRAM):
        redact_replay(catalog, state)
        return False
    if call.result_budget and call.result_budget.is_spent:
        raise result_budget.not_run()
    return True


class _Runner:
    """Runs one program in a new worker, and makes the calls that it asks for. Nothing that it sends is trusted."""

    def __init__(self, state: CallState, code: str, privacy: ProgramPrivacy, process: Process) -> None:
        assert state.program
        self.state = state
        self.calls = state.program.calls
        self.output = state.run_log.output = state.program.output
        self.code = code
        self.privacy = privacy
        self.process = process
        self.deadline = Deadline(config.program_seconds, state.call.within)
        self.thread_slot = threading.Lock()
        self.line: int | None = None  # This is the last line that the program is known to have reached.
        self.line_is_exact = False  # It is known to have gone no further.
        self.failures: dict[int, Failure] = {}  # The keys are positions in `calls`.
        self.output_bytes = 0

    def run(self) -> None:
        state = self.state
        began = time.monotonic()
        state.effects.note_attempt_started(writes=False, confined=True)
        failure = None
        try:
            accept_result(PROGRAM, self._result_of(client.exchange(self._request())), state)
        except TimeoutError:
            failure = program_failures.out_of_time(self.deadline, self.calls)
        except Failure as cause:
            failure = cause
        if failure:
            failure = program_failures.ended_early(
                failure, self.line, self.calls, is_exact=self.line_is_exact
            )
            state.effects.note_attempt_failed(failure)
        attempt = attempt_summary(began, failure)
        if self.calls:
            attempt["steps"] = {
                f"{number}. line {call['line']}": call["call_id"] for number, call in enumerate(self.calls, 1)
            }
        state.run_log.attempts.append(attempt)
        if failure:
            raise failure

    def _request(self) -> client.WorkerRequest:
        call = self.state.call
        return client.WorkerRequest(
            WorkerKey(call.tool, call.identity.unique_scope, self.state.call_id, config.program_seconds),
            source=lambda: client.Source(call.tool, self.code),
            request={
                "is_program": True,
                "nesting": config.max_nesting,
                "max_argument_bytes": config.max_result_bytes,
            },
            deadline=self.deadline,
            on_print=self._note_print,
            on_chunk=self._note_line,
            on_ask=self._answer,
            reuse=False,
            needs_confinement=True,
        )

    def _result_of(self, message: list[Any]) -> Any:
        self.line_is_exact = True
        match message:
            case ["result", result]:
                return result
            case ["call_failed", int(position)] if position in self.failures:
                raise program_failures.uncaught(self.calls[position]["tool"], self.failures[position])
        raise program_failures.reported_by_worker(message)

    def _note_line(self, line: Any) -> None:
        if type(line) is not int or not 0 < line <= len(self.code):
            raise client.malformed_message()
        self.line = line

    def _note_print(self, text: str) -> None:
        room = config.max_program_output_bytes - self.output_bytes
        encoded = text.encode("utf-8", "backslashreplace")
        self.output_bytes += len(encoded)
        self.output.append(encoded[:room].decode(errors="ignore"))
        if len(encoded) > room:
            raise program_failures.too_much_output()

    def _answer(self, service: str, request: Any) -> list[Any]:
        """Raising here ends the program, whatever it catches."""
        match service, request:
            case "call", [str(tool), dict(arguments), int(positional), line]:
                self._note_line(line)
                self.line_is_exact = True
            case _:
                raise client.malformed_message()
        self.deadline.remaining()
        if len(self.calls) >= config.max_program_calls:
            raise program_failures.too_many_calls()
        nested = self._call_tool(tool, arguments, has_positional=positional > 0)
        self.deadline.remaining()
        self.line_is_exact = False
        if failure := nested.failure:
            self.failures[len(self.calls) - 1] = failure
            return ["raised", failure.code, failure.message, failure.retry]
        return ["answer", nested.result_with_files]

    def _call_tool(self, tool: str, arguments: dict[str, Any], *, has_positional: bool) -> CallState:
        catalog = current_catalog()
        identity = self.state.call.identity
        self.privacy.note_tool(catalog, tool)
        entry = catalog.entry(identity, tool)
        audience = self.state.call.audience
        entry = entry and entry.for_audience(audience)
        reachable = catalog.reachable(identity, entry.version, audience).values() if entry else ()
        may_write = bool(entry and any(each.version.writes for each in (entry, *reachable)))
        if may_write and not self.state.has_running_record:
            # If the process dies, the log still shows which program began the write.
            self.privacy.mask_code()
            records.record_running(self.state)
        nested = CallState(self._nested_request(tool, arguments, may_write=may_write))
        if has_positional and entry:
            nested.call.refusal = program_failures.positional_arguments(tool, entry.version)
        self.process(catalog, nested)
        self._take_over(nested)
        return nested

    def _nested_request(self, tool: str, arguments: dict[str, Any], *, may_write: bool) -> Call:
        state, outer = self.state, self.state.call
        return Call(
            outer.identity,
            tool,
            arguments,
            door="nested",
            key_id=outer.key_id,
            user_id=outer.user_id,
            session_id=outer.session_id,
            request_id=state.request_id,
            trace=state.trace,
            host=outer.host,
            known_secrets=outer.known_secrets,
            trail=state.privacy.trail,
            listed_before=outer.listed_before,
            takes_aliases=True,
            # A cancelled program stops after a write, and not in the middle of it.
            within=Deadline(self.deadline.remaining()) if may_write else self.deadline,
            parent=ParentCall(
                call_id=state.call_id,
                depth=1,
                holds_worker=True,
                thread_slot=self.thread_slot,
                stores_values=True,
                secrets=lambda: state.privacy.secrets,
                approval=None,  # Nobody has approved the program, so each call asks for itself.
                call_counter=itertools.count(1),
                is_trial=False,
                is_program=True,
            ),
        )

    def _take_over(self, nested: CallState) -> None:
        assert self.line
        effects, failure = self.state.effects, nested.failure
        effects.add_nested(nested.effects, failure, had_approval=bool(nested.admission.approval_id))
        wrote = nested.effects.may_have_changed(failure) or (nested.effects.used_session and not failure)
        if wrote:
            effects.note_change_accepted()
        self.state.privacy.secrets |= secrets_in(nested)
        extend_trail(self.state.privacy, nested.privacy.trail)
        self.privacy.note_call(nested)

        listed = ProgramCall(
            call_id=nested.call_id, tool=nested.tool, line=self.line, ok=failure is None, wrote=wrote
        )
        if failure:
            listed["error"] = {"code": failure.code, "message": failure.message} | failure.extra
        if wrote:
            arguments = storable(masked_arguments(nested).value)
            if len(jsontext.dumps(arguments)) <= _MAX_LISTED_CHARACTERS:
                listed["arguments"] = arguments
            outcome = nested.outcome
            if not (failure or outcome.attachments) and len(outcome.result_text) <= _MAX_LISTED_CHARACTERS:
                listed["result"] = nested.result
        self.calls.append(listed)
