"""Answers a model's calls. It runs each one, reuses a recent result, or refuses a repeat."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from typing import Any

from executor.audit import masking
from executor.batch.turns import may_write
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog, current_catalog
from executor.connections.providers.base import Answer, ModelCall, refusal_for
from executor.core.config import config
from executor.core.errors import Failure
from executor.limits.result_budget import ResultBudget
from executor.pipeline.redaction import redacting_tools_below
from executor.redaction.trail import joined
from executor.schemas.repair import parse_arguments
from gateway import code_mode, discovery
from gateway.agent import history
from gateway.agent.transcript import (
    MAX_RESULT_CHARACTERS,
    ReadOrigin,
    ToolResult,
    TranscriptEntry,
    mark_stale,
    results_in,
)
from gateway.providers.exchange import answer_for, make_calls, too_many_calls
from registry import jsontext

_DEFAULT_FRESH_SECONDS = 60


class ToolRunner:
    """Makes the calls of one run, and remembers what came of them."""

    def __init__(
        self,
        template: Call,
        earlier: list[TranscriptEntry],
        report: Callable[[Any], None] | None,
        *,
        in_code_mode: bool,
    ) -> None:
        """`earlier` is the transcript of the session's earlier runs. `report` is given each call as it ends."""
        template.result_budget = ResultBudget()  # The reply holds the results of all the turns.
        self.template = template
        self.report = report
        self.in_code_mode = in_code_mode
        self.calls: list[dict[str, Any]] = []  # The reply of each call that ran.
        self.reused_call_ids: list[str] = []
        self.secrets: set[str] = set()
        # Whether each tool's latest call succeeded. None stands for every name that is no tool's.
        self.last_succeeded: dict[str | None, bool] = {}
        self.preferred_tools: list[str] = []  # These were called, or found by a search.
        self.search_is_offered = False
        self.repeats = 0
        self.wrote = False
        self.took_effect = False
        # Both of these are keyed by the fingerprint of a call.
        self._pointless_to_repeat: set[str] = set()
        self._reusable = {
            result.origin.fingerprint: result
            for result in results_in(earlier)
            if result.origin and result.fresh_until
        }

    def answer(self, asked: list[ModelCall], entries: list[TranscriptEntry]) -> list[ToolResult]:
        """Returns a result for every call, in order. A write makes the reads in the run's `entries` stale."""
        catalog = current_catalog()
        identity = self.template.identity
        results: dict[int, ToolResult] = {}
        to_run: dict[int, ModelCall] = {}
        last_write = 0
        for index, call in enumerate(asked):
            tool = catalog.entry(identity, call.name)
            tool = tool and tool.for_audience(self.template.audience)
            if index >= config.max_batch_calls:
                results[index] = _as_result(too_many_calls(call))
            elif call.reason_not_to_run:
                to_run[index] = call  # The pipeline refuses it, and records that.
            elif answer := self._answer_without_running(call, _reusable_version(catalog, tool)):
                results[index] = _as_result(answer)
            else:
                if self._is_program(call) or may_write(catalog, identity, call.name, self.template.audience):
                    # After a write, any earlier call could give a new result.
                    self.wrote = True
                    last_write = index
                    self._pointless_to_repeat.clear()
                    self._reusable.clear()
                    mark_stale(results_in(entries))
                self._pointless_to_repeat.add(_fingerprint(call))
                to_run[index] = call
        states = make_calls(self.template, list(to_run.values()), in_code_mode=self.in_code_mode)
        for index, state in zip(to_run, states, strict=True):
            results[index] = self._record(to_run[index], state)
        ordered = [results[index] for index in range(len(asked))]
        mark_stale(ordered[:last_write])
        return ordered

    def _is_program(self, call: ModelCall) -> bool:
        return self.in_code_mode and call.name == code_mode.RUN.name

    def _answer_without_running(self, call: ModelCall, version: int | None) -> Answer | None:
        """Answers a repeat, a search for tools, or a read with a fresh result. Returns None for any other call."""
        fingerprint = _fingerprint(call)
        if fingerprint in self._pointless_to_repeat:
            self.repeats += 1
            message = (
                "Not run: you made this exact call before. Use its outcome, change the arguments, or answer."
            )
            return refusal_for(call, Failure("repeated_call", message))
        if self.in_code_mode and call.name == code_mode.SEARCH.name:
            return self._signatures(call)
        if self.search_is_offered and call.name == discovery.SEARCH.name:
            return self._search(call)
        known = self._reusable.get(fingerprint)
        if known and known.origin and known.fresh_until > time.time() and known.origin.version == version:
            self._pointless_to_repeat.add(fingerprint)
            self.last_succeeded[call.name] = True
            self.reused_call_ids.append(known.origin.call_id)
            return Answer(call, True, known.value)
        return None

    def _signatures(self, call: ModelCall) -> Answer:
        try:
            return Answer(
                call, True, code_mode.search_tools(current_catalog(), self.template.identity, call.arguments)
            )
        except Failure as failure:
            return refusal_for(call, failure)

    def _search(self, call: ModelCall) -> Answer:
        try:
            tools = discovery.find_tools(current_catalog(), self.template.identity, call.arguments)
        except Failure as failure:
            return refusal_for(call, failure)
        self.preferred_tools += [tool.name for tool in reversed(tools)]
        summaries = [{"name": tool.name, "description": tool.description[:300]} for tool in tools]
        return Answer(call, True, {"now_callable": summaries})

    def _record(self, call: ModelCall, state: CallState) -> ToolResult:
        """Remembers and reports a call that has ended, and returns its result for the transcript."""
        arguments = masking.masked_arguments(state).value
        secrets = masking.secrets_in(state)
        self.secrets |= secrets
        # The model may pass a secret on. What was masked in a refused call may have been a mere mistake.
        if secrets and state.arguments.are_valid:
            self.template.known_secrets = secrets.union(self.template.known_secrets or ())
        self.template.trail = joined(self.template.trail, state.privacy.trail)
        self.took_effect |= state.effects.took_effect
        self.calls.append(state.document() | {"arguments": masking.storable(arguments)})
        if self.report:
            self.report(self.calls[-1])

        failure = state.failure
        version = state.resolution.version
        self.last_succeeded[call.name if version else None] = failure is None
        if failure is None:
            self.last_succeeded.pop(None, None)  # The model has corrected any wrong name.
        elif failure.retry or failure.code == "skipped":
            self._pointless_to_repeat.discard(_fingerprint(call))

        answer = answer_for(call, state)
        result = _as_result(answer)
        if state.program:
            # Each field is shortened by itself, so that long output never hides the error or the writes.
            share = MAX_RESULT_CHARACTERS // 2
            result.value = {name: history.shortened(value, share) for name, value in answer.value.items()}
            for made in state.program.calls:  # The program may have caught a failure.
                if made.get("error", {}).get("code") != "unknown_tool":
                    self.last_succeeded[made["tool"]] = made["ok"]
        if not state.may_store_values:
            result.unstored = True
        elif (
            version and not (failure or version.writes or secrets or result.attachments) and _only_read(state)
        ):
            caching = version.definition.cache
            result.fresh_until = time.time() + (caching.ttl_seconds if caching else _DEFAULT_FRESH_SECONDS)
            result.origin = ReadOrigin(_fingerprint(call), version.number, state.call_id)
        return result


def _reusable_version(catalog: Catalog, tool: CatalogEntry | None) -> int | None:
    """A result is not reused under a `redact` policy, since it may be older than that or than the caller's roles."""
    if tool is None or tool.redact or redacting_tools_below(catalog, tool.version):
        return None
    return tool.version.number


def _only_read(state: CallState) -> bool:
    """Whether the call changed nothing, and needed neither the session nor an approval."""
    return not (state.effects.used_session or state.effects.change_accepted or state.admission.approval_id)


def _as_result(answer: Answer) -> ToolResult:
    value = history.shortened(answer.value, MAX_RESULT_CHARACTERS)
    return ToolResult(
        id=answer.call.id, tool=answer.call.name, ok=answer.ok, value=value, attachments=answer.attachments
    )


def _fingerprint(call: ModelCall) -> str:
    """Returns a hash that is the same for the same call, however its arguments are written."""
    arguments = call.arguments
    with contextlib.suppress(Failure):
        arguments = parse_arguments(arguments, False, [])
    return hashlib.sha256(ascii([call.name, jsontext.canonical(arguments)]).encode()).hexdigest()
