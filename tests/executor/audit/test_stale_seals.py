"""A process may be about to seal or to prune at the moment when a restore replaces the log."""

from datetime import UTC, datetime

import pytest

from administration.audit import pruning
from executor.audit import sealing
from executor.audit.logs import CALLS
from registry.identity import COMMAND_LINE


@pytest.fixture
def head(api):
    api.call("add", {"a": 1, "b": 2}).expect(200)
    sealing.seal_all()
    return sealing.latest_seal(CALLS)


@pytest.mark.parametrize("seals_ahead", [0, 5])
def test_a_seal_that_follows_another_chain_is_not_stored(head, seals_ahead):
    replaced_head = head._replace(number=head.number + seals_ahead, signature="0" * 32)
    assert not sealing.append_seal(sealing.next_seal(replaced_head))


def test_pruning_deletes_nothing_above_the_floor_that_is_stored(head, monkeypatch):
    monkeypatch.setattr(pruning, "_raise_floor", lambda *_: head.number)
    records = CALLS.select_after(0, 1)
    pruning.prune(COMMAND_LINE, datetime(2000, 1, 1, tzinfo=UTC))
    assert CALLS.select_after(0, 1) == records
    assert list(sealing.seals_between(CALLS, head.number - 1, head.number)) == [head]
