"""Asks the model, makes its calls, and tells it the outcomes, until it answers or must stop."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from django.db import Error as DatabaseError

from executor.call.request import Call
from executor.catalog.lookup import current_catalog
from executor.connections.kinds.llm import ModelConnection
from executor.connections.providers.base import ToolChoice, Turn
from executor.core.errors import Failure, invalid_input
from executor.guards.authentication import current_identity
from executor.limits.concurrency import ThreadSlot
from executor.pipeline import programs
from executor.pipeline.sessions import CONVERSATION, Session
from gateway import code_mode, discovery
from gateway.agent import history
from gateway.agent.answers import answer_in
from gateway.agent.connections import find_model_connection
from gateway.agent.context_window import ContextOverflow, ContextWindow
from gateway.agent.model_client import ModelClient, ModelReply
from gateway.agent.prompts import Prompt
from gateway.agent.tool_runner import ToolRunner
from gateway.agent.tool_selection import tools_for
from gateway.agent.transcript import (
    AssistantMessage,
    PausedRun,
    ToolResult,
    ToolResults,
    TranscriptEntry,
    UserMessage,
    results_in,
)

_FINAL_TURN_NOTE = (
    "You can call no more tools. Answer now from the results that you have, and say what is missing."
)
_CONTINUED_NOTE = (
    "The user has now continued the run, so that may have been decided. This program was not run again."
)
_MAX_FAILED_TURNS = 4
_MAX_REPEATS = 5

logger = logging.getLogger(__name__)


class _Ending(NamedTuple):
    answer: str
    stop_reason: str

    @property
    def has_answer(self) -> bool:
        """The words of a refusal are passed on, but they are no answer."""
        return bool(self.answer) and self.stop_reason != "refused"


class RunOutcome(NamedTuple):
    document: dict[str, Any]
    failure: Failure | None


class Run:
    """One prompt and the turns that it leads to. Without a prompt, it continues the session's paused run."""

    def __init__(
        self,
        template: Call,
        connection: ModelConnection,
        prompt: str | None,
        report: Callable[[Any], None] | None = None,
        mode: str | None = None,
    ) -> None:
        """A paused run goes on in its own mode. Without a `mode`, a new one takes the toolset's."""
        assert template.session_id
        toolset_mode = current_catalog().toolset_options(template.identity).mode
        self.in_code_mode = (mode or toolset_mode) == "code"
        if self.in_code_mode:
            programs.require_permission(template.identity)
        self.template = template
        self.connection = connection
        self.session = Session(template.identity, template.user_id, template.session_id, CONVERSATION)
        self.earlier, paused = history.open_conversation(self.session)
        if not (prompt or paused):
            raise invalid_input(
                [{"path": "input", "message": "Required, because this session has no paused run."}]
            )
        self.entries: list[TranscriptEntry] = paused.entries if paused else []
        if paused and not prompt:
            self.in_code_mode = paused.in_code_mode
        if prompt:
            self.entries.append(UserMessage(prompt))
        self.prompt = next(entry.text for entry in reversed(self.entries) if isinstance(entry, UserMessage))
        if paused and (prompt or paused.connection != connection.name):
            # The native form of a turn serves only to continue that turn with the same provider.
            self.entries = [history.storable(entry, set(), set()) for entry in self.entries]

        self.model = ModelClient(template.within)
        self.window = ContextWindow()
        self.offered_tools: set[str] = set()
        self.runner = ToolRunner(template, self.earlier, report, in_code_mode=self.in_code_mode)
        self.runner.preferred_tools = [result.tool for result in results_in(self.earlier + self.entries)]
        if paused:
            self.runner.secrets = paused.secrets
            template.known_secrets = set(paused.secrets)
            if not prompt:
                self.runner.last_succeeded = paused.last_succeeded
        self.usage = {"input_tokens": 0, "output_tokens": 0}
        self.turns = 0
        self.failed_turns = 0  # This counts turns in a row in which no call succeeded.

    def finish(self, max_turns: int, first_choice: ToolChoice) -> RunOutcome:
        """Runs until the model answers or must stop, and saves the conversation."""
        document: dict[str, Any]
        failure = None
        try:
            ending = self._converse(max_turns, first_choice)
            document = {
                "ok": True,
                "answer": ending.answer,
                "stop_reason": ending.stop_reason,
                "has_answer": ending.has_answer,
            }
        except Failure as error:
            failure = error
            document = {"ok": False, "error": error.document()}
        approvals = [
            result.value["approval_id"] for result in self._latest_failures("approval_required").values()
        ]
        # Even after an outage, the next run must know which calls were made. An input that led to nothing is
        # not kept, since whatever made a provider refuse it would do so again in every later run.
        if len(self.entries) > 1:
            self._save(is_paused=bool(approvals))
        successes = self.runner.last_succeeded.values()
        document |= {
            "unsupported": not (document.get("has_answer") and successes and all(successes)),
            "session_id": self.template.session_id,
            "calls": self.runner.calls,
            "approvals": approvals,
            "reused": self.runner.reused_call_ids,
            "turns": self.turns,
            "usage": self.usage,
        }
        return RunOutcome(document, failure)

    def _converse(self, max_turns: int, first_choice: ToolChoice) -> _Ending:
        if self._retry_waiting_calls():
            first_choice = "auto"
        while not self._latest_failures("approval_required"):
            if reason := self._reason_to_stop(max_turns):
                return self._end_with(self._ask("none", _FINAL_TURN_NOTE).turn, reason)
            turn, prefix = self._ask("auto" if self.turns else first_choice)
            self.turns += 1
            if not turn.calls or turn.ending == "refused":
                return self._end_with(turn, "answered")
            self._check_access()  # A model may take long to answer.
            results = self.runner.answer(turn.calls, self.entries)
            self.failed_turns = 0 if any(result.ok for result in results) else self.failed_turns + 1
            # Arguments that were never checked may hold secrets that nobody has marked as such.
            calls = [call._replace(arguments={}) if call.reason_not_to_run else call for call in turn.calls]
            self.entries += [AssistantMessage(turn.text, calls, turn.native, prefix), ToolResults(results)]
        return _Ending("", "approval_required")

    def _retry_waiting_calls(self) -> bool:
        """Makes again the calls that an approval held back. Returns whether there were any."""
        positions = list(self._latest_failures("approval_required", "skipped"))
        if not positions:
            return False
        asked, answered = self.entries[-2:]
        assert isinstance(asked, AssistantMessage)
        assert isinstance(answered, ToolResults)
        for position in positions:
            stopped = answered.results[position].value
            if stopped["code"] == "approval_required" and not stopped["retry"]:
                # A program wrote before it stopped. The model must write the rest, which later calls waited for.
                message = f"{stopped['message']} {_CONTINUED_NOTE}"
                answered.results[position].value = stopped | {"code": "unfinished", "message": message}
                positions = positions[: positions.index(position)]
                break
        results = self.runner.answer([asked.calls[position] for position in positions], self.entries)
        for position, result in zip(positions, results, strict=True):
            answered.results[position] = result
        return True

    def _latest_failures(self, *codes: str) -> dict[int, ToolResult]:
        """Returns the results in the last entry that failed with one of these codes, by position."""
        return {
            position: result
            for position, result in enumerate(results_in(self.entries[-1:]))
            if not result.ok and result.value["code"] in codes
        }

    def _reason_to_stop(self, max_turns: int) -> str | None:
        if self.turns >= max_turns:
            return "max_turns"
        if self.runner.repeats >= _MAX_REPEATS:
            return "repeated_calls"
        # A refused repeat also fails its turn, but repeats have their own limit.
        if self.failed_turns >= _MAX_FAILED_TURNS + self.runner.repeats:
            return "too_many_failures"
        return None

    def _ask(self, choice: ToolChoice, note: str = "") -> ModelReply:
        while True:
            prompt = self._next_prompt(choice, note)
            try:
                # Waiting for a model holds a thread, just as waiting for a tool does.
                with ThreadSlot(self.template.identity.scope, f"the model {self.connection.name}"):
                    reply = self.model.ask(self.connection, prompt)
            except ContextOverflow:
                if not self.window.shrink(prompt):
                    raise
            else:
                self.usage["input_tokens"] += reply.turn.input_tokens
                self.usage["output_tokens"] += reply.turn.output_tokens
                return reply

    def _next_prompt(self, choice: ToolChoice, note: str) -> Prompt:
        """Raises if the run may not go on."""
        within = self.template.within
        if within and within.cancelled:
            raise Failure("cancelled", f"{within.cancelled}, so the run was stopped.")
        self._check_access()
        preferred = self.runner.preferred_tools
        if self.in_code_mode:
            tools = list(code_mode.TOOLS)
        else:
            tools = tools_for(self.template.identity, self.prompt, preferred, self.window.max_tools)
        self.runner.search_is_offered = discovery.SEARCH in tools
        self.offered_tools = {tool.name for tool in tools}
        return Prompt(self.window.fit(self.earlier + self.entries), tools, choice, note)

    def _check_access(self) -> None:
        """Ends the run if its caller has lost the key or the model. Otherwise takes over any change to either."""
        template = self.template
        catalog = current_catalog()
        template.identity = current_identity(catalog, template.identity, template.key_id)
        # A chosen role narrows the tools, but not the models that its holder may use.
        in_all_roles = current_identity(catalog, replace(template.identity, only_role=None), template.key_id)
        self.connection = find_model_connection(in_all_roles, self.connection.name)

    def _end_with(self, turn: Turn, stop_reason: str) -> _Ending:
        if turn.ending == "refused":
            return _Ending(turn.text, "refused")
        answer = answer_in(turn, self.offered_tools)
        if answer:
            self.entries.append(AssistantMessage(answer))
        elif stop_reason == "answered":
            stop_reason = "no_answer"
        return _Ending(answer, stop_reason if turn.ending == "finished" else turn.ending)

    def _save(self, is_paused: bool) -> None:
        """Adds this run to the session's transcript or, if it is paused, stores it to be continued."""
        runner = self.runner
        if is_paused:
            paused = PausedRun(
                self.entries, self.connection.name, runner.secrets, runner.last_succeeded, self.in_code_mode
            )
            entries = []
        else:
            paused = None
            entries = history.storable_entries(self.entries, runner.secrets)
        try:
            history.append(self.session, entries, wrote=runner.wrote, paused=paused)
        except (DatabaseError, TimeoutError) as error:  # The caller must still learn what ran.
            logger.error(
                "The conversation of request %s could not be saved: %s", self.template.request_id, error
            )
