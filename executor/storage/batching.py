"""Lets concurrent calls share one round trip to the database or Redis.

The first thread to arrive becomes the leader, and does the work of all that are waiting. Threads that arrive
meanwhile form the next batch, so a call that is alone is never delayed.
"""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MAX_BATCH_SIZE = 200


class _Waiter(Generic[Item, Answer]):
    """One submitted item, and the means to wake its thread with the answer."""

    __slots__ = ("answer", "error", "is_leader", "item", "wake_up")
    answer: Answer

    def __init__(self, item: Item) -> None:
        self.item = item
        self.error: BaseException | None = None
        self.is_leader = False
        # A lock that starts out held works as a one-time event, and is cheaper than threading.Event.
        self.wake_up = threading.Lock()
        self.wake_up.acquire()


class Batcher(Generic[Item, Answer]):
    """Collects items from many threads, and passes them to `run_batch`, which returns one answer for each.

    An answer that is an exception is raised in the thread that submitted that item. The first thread to arrive
    calls `gather` before it starts a batch, which may give others time to join.
    """

    def __init__(
        self,
        run_batch: Callable[[list[Item]], Sequence[Answer | Exception]],
        gather: Callable[[], None] | None = None,
    ) -> None:
        self.run_batch = run_batch
        self.gather = gather
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.lock = threading.Lock()
        self.waiting: list[_Waiter[Item, Answer]] = []
        self.has_leader = False

    def submit(self, item: Item) -> Answer:
        """Return the item's answer, or raise its batch's error. The batch starts only after this call does."""
        waiter: _Waiter[Item, Answer] = _Waiter(item)
        with self.lock:
            self.waiting.append(waiter)
            is_first = not self.has_leader
            self.has_leader = True
        if not is_first:
            waiter.wake_up.acquire()
        elif self.gather:
            self.gather()
        if is_first or waiter.is_leader:
            self._run_next_batch()
        if waiter.error:
            raise waiter.error
        return waiter.answer

    def _run_next_batch(self) -> None:
        """Run the batch that begins with this thread's item, and make the next thread in line the leader."""
        with self.lock:
            batch = self.waiting[:_MAX_BATCH_SIZE]
            del self.waiting[:_MAX_BATCH_SIZE]
        try:
            answers = self.run_batch([waiter.item for waiter in batch])
            for waiter, answer in zip(batch, answers, strict=True):
                if isinstance(answer, Exception):
                    waiter.error = answer
                else:
                    waiter.answer = answer
        except BaseException as error:
            for waiter in batch:
                waiter.error = error
        with self.lock:
            self.has_leader = bool(self.waiting)
            if self.waiting:
                self.waiting[0].is_leader = True
                self.waiting[0].wake_up.release()
        for waiter in batch[1:]:
            waiter.wake_up.release()
