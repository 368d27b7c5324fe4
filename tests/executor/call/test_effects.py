"""What a call did decides whether it may be tried again, and whether it uses up its approval."""

import threading

import pytest

from executor.call.effects import Effects
from executor.core.errors import Delivery, Failure


def unavailable(delivery=None):
    return Failure("unavailable", "It is down.", started=True, delivery=delivery)


def running(*, writes=False, confined=True):
    effects = Effects()
    effects.note_attempt_started(writes=writes, confined=confined)
    return effects


def test_a_call_that_never_started_uses_up_nothing():
    assert not Effects().took_effect
    assert not Effects().may_have_written


@pytest.mark.parametrize(
    ("writes", "delivery", "may_retry"),
    [
        (False, None, True),
        (False, Delivery.INTERRUPTED, True),
        (True, Delivery.NEVER_SENT, True),
        (True, None, False),
        (True, Delivery.INTERRUPTED, False),
        (True, Delivery.SERVER_ERROR, False),
    ],
)
def test_a_write_is_retried_only_if_it_was_never_sent(writes, delivery, may_retry):
    assert running(writes=writes).may_retry(unavailable(delivery)) is may_retry


def test_after_an_accepted_change_nothing_is_retried_or_given_back():
    effects, failure = running(), unavailable(Delivery.NEVER_SENT)
    effects.note_change_accepted()
    effects.note_attempt_failed(failure)
    assert not effects.may_retry(failure)
    assert effects.took_effect
    assert effects.may_have_written


@pytest.mark.parametrize(
    ("confined", "delivery", "took_effect"),
    [(True, Delivery.NEVER_SENT, False), (True, None, True), (False, Delivery.NEVER_SENT, True)],
)
def test_only_a_confined_tool_whose_requests_were_never_sent_had_no_effect(confined, delivery, took_effect):
    effects = running(writes=True, confined=confined)
    effects.note_request_started()
    effects.note_request_failed(unavailable(delivery))
    effects.note_attempt_failed(unavailable())
    assert effects.took_effect is took_effect


def test_a_harmless_attempt_does_not_undo_an_earlier_one():
    effects = running()
    effects.note_attempt_failed(unavailable())
    effects.note_attempt_started(writes=False, confined=True)
    effects.note_attempt_failed(unavailable(Delivery.NEVER_SENT))
    assert effects.took_effect


@pytest.mark.parametrize(
    ("nested_writes", "had_approval", "took_effect"),
    [(False, False, False), (True, False, True), (False, True, True)],
)
def test_a_parent_took_effect_if_a_nested_call_wrote_or_was_approved(
    nested_writes, had_approval, took_effect
):
    parent = running()
    parent.add_nested(running(writes=nested_writes), None, had_approval=had_approval)
    parent.note_attempt_failed(unavailable())
    assert parent.took_effect is took_effect


def test_a_write_far_below_reaches_the_outermost_call():
    outermost, middle = running(), running()
    middle.add_nested(running(writes=True), None, had_approval=False)
    outermost.add_nested(middle, unavailable(), had_approval=False)
    assert not outermost.may_retry(unavailable())


def test_two_steps_that_report_at_once_lose_no_change():
    workflow = running()
    writing_step = threading.Thread(target=workflow.note_change_accepted)

    class InterruptedRead:
        """A read that, while it is being added to the workflow, lets the writing step report."""

        def may_have_changed(self, failure):
            writing_step.start()
            writing_step.join(0.1)
            return False

        def __getattr__(self, name):
            return False

    workflow.add_nested(InterruptedRead(), None, had_approval=False)
    writing_step.join()
    assert workflow.change_accepted
