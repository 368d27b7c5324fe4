"""Calls that a running tool makes to other tools.

A nested call is handed a ParentCall and never changes its parent. The parent takes over what the nested call did
once that has ended.
"""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from executor.audit.masking import masked_arguments, secrets_in
from executor.call.request import Call, ParentCall
from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.guards import approvals
from executor.kinds import KINDS
from executor.kinds.step_graph import tools_listed_before
from executor.limits.result_budget import ResultBudget
from executor.pipeline.redaction import extend_trail


@functools.lru_cache(maxsize=256)
def _tools_before(version: CompiledVersion) -> dict[str, list[str]]:
    return tools_listed_before(KINDS[version.definition.kind].steps(version.definition.spec))


class NestedCalls:
    def __init__(
        self,
        parent: CallState,
        version: CompiledVersion,
        deadline: Deadline,
        process: Callable[[Catalog, CallState], None],
    ) -> None:
        """`process` is the pipeline, which every nested call passes through from its start."""
        self.parent = parent
        self.kind = KINDS[version.definition.kind]
        self.version = version
        self.deadline = deadline
        self.process = process
        grandparent = parent.call.parent
        self.depth = grandparent.depth + 1 if grandparent else 1
        self.call_counter = grandparent.call_counter if grandparent else itertools.count(1)
        self.thread_slot = threading.Lock()
        self.result_budget = parent.call.result_budget or ResultBudget()
        self.held_sizes: list[int] = []  # These results count against the budget until the attempt ends.
        self.call_ids_by_step: dict[str, str] = {}

    def call(self, tool: str, arguments: Any, refusal: Failure | None, step_id: str) -> Any:
        """Calls a tool as the original caller, under the parent's deadline, and returns its result."""
        self.parent.effects.note_tool_called()
        self._check_limits()
        test_run = self.parent.call.test_run
        catalog = test_run.preview if test_run and test_run.preview else current_catalog()
        nested = CallState(self._request(tool, arguments, refusal))
        if step_id:
            nested.call.listed_before = [*nested.call.listed_before, *_tools_before(self.version)[step_id]]
            self.call_ids_by_step[step_id] = nested.call_id
        try:
            self.process(catalog, nested)
        finally:
            self._take_over(nested)
        try:
            if nested.failure:
                raise nested.failure
            return nested.result_with_files
        finally:
            del nested  # A failure refers to this frame, so only the garbage collector could free the state.

    def end_attempt(self) -> None:
        """Notes the attempt's steps, and gives back to the request's budget what their results took."""
        if self.call_ids_by_step and self.parent.run_log.attempts:
            self.parent.run_log.attempts[-1]["steps"] = self.call_ids_by_step
            self.call_ids_by_step = {}
        while self.held_sizes:
            self.result_budget.give_back(self.held_sizes.pop())

    def _check_limits(self) -> None:
        number = next(self.call_counter)
        if self.depth > config.max_call_depth:
            message = f"Tools may call each other at most {config.max_call_depth} deep."
            raise Failure("resource_limit", message, started=True)
        if number > config.max_nested_calls:
            message = f"One call may lead to at most {config.max_nested_calls} others."
            raise Failure("resource_limit", message, started=True)

    def _request(self, tool: str, arguments: Any, refusal: Failure | None) -> Call:
        parent, outer = self.parent, self.parent.call
        return Call(
            outer.identity,
            tool,
            arguments,
            door="nested",
            key_id=outer.key_id,
            user_id=outer.user_id,
            session_id=outer.session_id,
            request_id=parent.request_id,
            trace=parent.trace,
            host=outer.host,
            refusal=refusal,
            listed_before=outer.listed_before,
            test_run=outer.test_run,
            waits_for_worker=outer.waits_for_worker,
            trail=parent.privacy.trail,
            result_budget=self.result_budget,
            within=self.deadline,
            parent=ParentCall(
                call_id=parent.call_id,
                depth=self.depth,
                holds_worker=self.kind.holds_worker or bool(outer.parent and outer.parent.holds_worker),
                thread_slot=self.thread_slot,
                stores_values=parent.policy_stores_values,
                secrets=lambda: masked_arguments(parent).secrets,
                approval=approvals.inherited_from(parent),
                call_counter=self.call_counter,
                is_trial=outer.is_trial,
            ),
        )

    def _take_over(self, nested: CallState) -> None:
        parent = self.parent
        if self.kind.holds_nested_results:
            self.held_sizes.append(nested.outcome.counted_bytes)
        else:
            self.result_budget.give_back(nested.outcome.counted_bytes)
        parent.effects.add_nested(
            nested.effects, nested.failure, had_approval=bool(nested.admission.approval_id)
        )
        parent.run_log.rolled_back.extend(nested.run_log.rolled_back)
        parent.privacy.secrets.update(secrets_in(nested))
        extend_trail(parent.privacy, nested.privacy.trail)
        if not nested.may_store_values:
            parent.privacy.reaches_unstored_tool = True
