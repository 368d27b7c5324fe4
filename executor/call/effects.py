"""What a call has done, as far as Toolcrib can tell."""

import threading

from executor.core.errors import WITHOUT_EFFECT, AccountNeeded, Delivery, Failure, StoppedByRule

# The tool refused its arguments, or could not be started at all.
_STATUSES_BEFORE_ANY_WORK = (422, 503)


class Effects:
    """Answers two questions: may the call be tried again, and has it used up its approval, quota and
    idempotency key?

    In doubt, the answers are no and yes. The steps of a workflow report here from several threads, so every
    change takes the lock.
    """

    __slots__ = (
        "_attempts",
        "_attempts_without_effect",
        "_confined",
        "_lock",
        "_made_request",
        "_nested_call_was_approved",
        "_requests_in_doubt",
        "_sent_own_request",
        "_was_rolled_back",
        "_writes",
        "called_tools",
        "change_accepted",
        "used_session",
        "used_undeclared_account",
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes = False
        self._confined = False  # The tool's kind lets Toolcrib see every request that it makes.
        self._attempts = 0
        self._attempts_without_effect = 0
        self._made_request = False  # It asked something of a connection or of another tool.
        self._sent_own_request = False  # It asked something of a connection itself.
        self._nested_call_was_approved = False  # A tool that it called has used up an approval.
        self._requests_in_doubt = 0  # This many of those requests may have changed something.
        self._was_rolled_back = False  # It, or a tool that it called, failed and left its database unchanged.
        self.change_accepted = False  # An upstream or a nested tool is known to have made a change.
        self.called_tools = False
        self.used_session = False
        self.used_undeclared_account = False  # The cache key does not say whose account that was.

    @property
    def started(self) -> bool:
        """Whether the tool began to run."""
        return self._attempts > 0

    @property
    def took_effect(self) -> bool:
        """Whether the call uses up its approval, quota and idempotency key."""
        return self._attempts > self._attempts_without_effect

    @property
    def may_have_written(self) -> bool:
        """Whether a caller must check the other system before repeating a call whose end is unknown."""
        return self._writes or self.change_accepted

    @property
    def may_have_acted(self) -> bool:
        """Like `may_have_written`, but false for a confined write that has only called tools that read."""
        return self.change_accepted or (self._writes and (self._sent_own_request or not self._confined))

    def may_have_changed(self, failure: Failure | None) -> bool:
        """Whether a call that has ended in this way may have left a change behind."""
        if isinstance(failure, StoppedByRule):
            return self.may_have_acted
        was_undone = self._was_rolled_back and not self.took_effect
        return self.change_accepted or (self._writes and not (failure and failure.retry) and not was_undone)

    def may_retry(self, failure: Failure) -> bool:
        """Whether another attempt could succeed, and could not repeat a change."""
        if not failure.retry or self.change_accepted or isinstance(failure, AccountNeeded | StoppedByRule):
            return False
        return not self._writes or failure.delivery in WITHOUT_EFFECT

    def note_attempt_started(self, *, writes: bool, confined: bool) -> None:
        with self._lock:
            self._writes = writes
            self._confined = confined
            self._attempts += 1

    def note_attempt_failed(self, failure: Failure) -> None:
        with self._lock:
            self._was_rolled_back |= failure.delivery is Delivery.ROLLED_BACK
            if self._had_no_effect(failure):
                self._attempts_without_effect += 1

    def _had_no_effect(self, failure: Failure) -> bool:
        if failure.delivery in WITHOUT_EFFECT or failure.status in _STATUSES_BEFORE_ANY_WORK:
            return not self.change_accepted
        # Nothing can ask ahead for the accounts of a function, so one that only reads is taken at its word.
        if isinstance(failure, AccountNeeded) and not (self.may_have_written or self._confined):
            return not (self.used_session or self._nested_call_was_approved)
        # A tool that has only read so far must be able to start again once its step is approved.
        if isinstance(failure, StoppedByRule) and failure.retry:
            return not (self.may_have_acted or self.used_session or self._nested_call_was_approved)
        # A confined tool can act only through its requests and its session, and all of those were seen.
        was_harmless = self._made_request and not self._requests_in_doubt and not self.used_session
        return self._confined and (failure.retry or self._was_rolled_back) and was_harmless

    def note_request_started(self) -> None:
        with self._lock:
            self._made_request = True
            self._sent_own_request = True
            self._requests_in_doubt += 1

    def note_request_failed(self, failure: Failure) -> None:
        if failure.delivery in WITHOUT_EFFECT:
            with self._lock:
                self._requests_in_doubt -= 1

    def note_change_accepted(self) -> None:
        with self._lock:
            self.change_accepted = True

    def note_session_used(self) -> None:
        with self._lock:
            self.used_session = True

    def note_undeclared_account_used(self) -> None:
        with self._lock:
            self.used_undeclared_account = True

    def note_tool_called(self) -> None:
        with self._lock:
            self.called_tools = True

    def add_nested(self, nested: "Effects", failure: Failure | None, *, had_approval: bool) -> None:
        """Takes over what a nested call did, once that has ended."""
        was_undone = nested._was_rolled_back and not nested.took_effect
        with self._lock:
            self._made_request = True
            if nested.took_effect and (had_approval or nested._writes or nested._requests_in_doubt):
                self._requests_in_doubt += 1
            self._nested_call_was_approved |= nested.took_effect and had_approval
            self._nested_call_was_approved |= nested._nested_call_was_approved
            self.change_accepted |= nested.may_have_changed(failure)
            self._was_rolled_back |= was_undone
            self.used_session |= nested.used_session
