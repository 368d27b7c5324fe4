"""The pipeline's side of a Job. It notes everything that a running tool does."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from executor.call.exchanges import ExchangeRecorder
from executor.call.state import CallState, Outcome, RolledBack
from executor.catalog.accounts import accounts_needed, personal_connections
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import AccountNeeded, Failure, too_big_a_result
from executor.guards import accounts
from executor.kinds.job import Job
from executor.pipeline.results import accept_result, json_text, size_of
from executor.pipeline.rollbacks import rolls_back
from executor.pipeline.sessions import Session
from executor.sandbox.builds import Build
from executor.sdk.attachments import Attachments, detach
from executor.sdk.authoring import Context


class PipelineJob(Job):
    def __init__(
        self,
        catalog: Catalog,
        state: CallState,
        version: CompiledVersion,
        deadline: Deadline,
        make_nested_call: Callable[[str, Any, Failure | None, str], Any],
        build: Build | None = None,
    ) -> None:
        call, identity = state.call, state.call.identity
        assert state.arguments.values is not None
        self.name = call.tool
        self.version = version
        self.arguments = state.arguments.values
        self.context = Context(
            identity.name, tuple(sorted(identity.roles)), call.user_id, call.session_id, state.request_id
        )
        self.caller_scope = identity.unique_scope
        self.parent_holds_worker = call.parent is not None and call.parent.holds_worker
        # Refusing a nested call would stop its parent halfway.
        self.waits_for_worker = call.waits_for_worker or call.parent is not None
        self.deadline = deadline
        self.build = build
        self.on_progress = call.on_progress
        self.is_trial = call.is_trial
        is_rolled_back = self.is_trial and rolls_back(version)
        self.writes_for_real = version.writes and not is_rolled_back
        self.chunks: list[Any] = []

        self._catalog = catalog
        self._call = call
        self._state = state
        self._effects = state.effects
        self._run_log = state.run_log
        self._test_run = call.test_run
        self._make_nested_call = make_nested_call
        self._on_chunk = call.on_chunk
        self._chunk_bytes = 0
        self._attachments: Attachments | None = None
        self._attachment_bytes = 0
        # A saved test cannot repeat these calls for real, so their record must hold the answers.
        keeps_exchanges = not is_rolled_back and (
            version.writes
            or bool(
                state.admission.approval_id
                or accounts_needed(catalog, identity, version, state.call.audience)
            )
        )
        entry = state.resolution.entry
        # A tool that can reach a person's own account never runs in a worker that serves anyone else.
        self.shares_worker = (
            entry is not None
            and entry.shares_workers
            and not self.is_trial
            and not accounts_needed(catalog, identity, version, call.audience)
        )
        # A saved test lets such a tool run only for the sake of the statements that it leads to.
        self._needs_replies = not is_rolled_back and (
            version.writes or bool(entry and entry.requires_approval)
        )
        self._recorder = ExchangeRecorder(state.run_log.exchanges) if keeps_exchanges else None
        # Without a session id, and in a saved test, the session lasts only for this call.
        self._temporary_session: dict[str, Any] = {}
        self._session: Session | None = None
        if call.session_id and not call.test_run:
            self._session = Session(identity, call.user_id, call.session_id)

    def add_output(self, text: str) -> None:
        self._run_log.output.append(text)

    def emit(self, chunk: Any) -> None:
        sent = chunk
        try:
            text = json_text(chunk)
        except TypeError:  # Its files are numbered as in the final reply, which is what carries them.
            sent, self._attachments = detach(chunk, self._attachments)
            self._attachment_bytes = size_of(self._attachments)
            text = json_text(sent)
        self._chunk_bytes += len(text.encode()) + len(",")
        if self._chunk_bytes + self._attachment_bytes > config.max_result_bytes:
            raise too_big_a_result(config.max_result_bytes)
        self.chunks.append(chunk)
        if self._on_chunk:
            self._on_chunk(sent)

    def connection(self, name: str, kind: str) -> OpenConnection:
        shared = self._catalog.connection(name, kind)
        if shared.tokens is None or name not in personal_connections(self._catalog):
            return shared
        if self._test_run:
            raise self._test_run.fail(f"A test never uses a person's {name} account. Give it `replies`.")
        if name not in self.version.plan.connections:
            self._effects.note_undeclared_account_used()
        call = self._call
        return accounts.own_connection(self._catalog, call.identity, call.user_id, name, call.host)

    def send(
        self, connection: str, describe: Callable[[], dict[str, Any]], perform: Callable[[], Any]
    ) -> Any:
        if self._test_run and self._test_run.replies is None and self._needs_replies:
            raise self._test_run.unanswered(connection, describe())
        self._effects.note_request_started()
        try:
            return self._exchange(connection, describe, perform)
        except Failure as failure:
            self._effects.note_request_failed(failure)
            if isinstance(failure, AccountNeeded):
                linked = accounts.authorization_required(self._call.identity, connection, self._call.host)
                linked.delivery = failure.delivery
                raise linked from None
            raise

    def note_change_accepted(self) -> None:
        self._effects.note_change_accepted()

    def check_result(self, result: Any) -> None:
        accept_result(self.version, result, dataclasses.replace(self._state, outcome=Outcome()))

    def note_rolled_back(self, connection: str, affected: int) -> None:
        self._run_log.rolled_back.append(RolledBack(tool=self.name, connection=connection, affected=affected))

    def call_tool(self, tool: str, arguments: Any, refusal: Failure | None = None, step_id: str = "") -> Any:
        perform = functools.partial(self._make_nested_call, tool, arguments, refusal, step_id)
        if refusal:
            return perform()
        # The description is a copy, because repair changes the arguments in place.
        return self._exchange(tool, lambda: {"arguments": copy.deepcopy(arguments) or {}}, perform)

    def _exchange(
        self, target: str, describe: Callable[[], dict[str, Any]], perform: Callable[[], Any]
    ) -> Any:
        """Makes a request to a connection or a tool, unless a saved test answers it."""
        if self._test_run and self._test_run.replies is not None:
            return self._test_run.reply_to(target, describe())
        return self._recorder.record(target, describe(), perform) if self._recorder else perform()

    def take_session(self) -> dict[str, Any]:
        self._effects.note_session_used()
        return self._session.take(self.deadline) if self._session else self._temporary_session

    def put_session(self, value: dict[str, Any]) -> None:
        if self._session:
            self._session.put(value, config.max_session_bytes)
        else:
            self._temporary_session = dict(value)

    def release_session(self) -> None:
        """Unlocks the session if the tool took it and did not store it."""
        if self._session:
            self._session.release()
