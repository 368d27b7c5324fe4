"""One round trip for many calls.

The first thread to arrive does the work for everyone who is waiting, so a lone call pays no delay.
"""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_LARGEST_BATCH = 200


class _Ticket(Generic[Item, Answer]):
    __slots__ = ("answer", "error", "item", "leads", "woken")
    answer: Answer

    def __init__(self, item: Item) -> None:
        self.item = item
        self.error: BaseException | None = None
        self.leads = False
        self.woken = threading.Lock()
        self.woken.acquire()


class Batcher(Generic[Item, Answer]):
    def __init__(self, trip: Callable[[list[Item]], Sequence[Answer]]) -> None:
        self.trip = trip
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.lock = threading.Lock()
        self.waiting: list[_Ticket[Item, Answer]] = []
        self.led = False

    def submit(self, item: Item) -> Answer:
        """The work starts after this call does, and is over before it returns."""
        ticket: _Ticket[Item, Answer] = _Ticket(item)
        with self.lock:
            self.waiting.append(ticket)
            first, self.led = not self.led, True
        if not first:
            ticket.woken.acquire()
        if first or ticket.leads:
            self._lead()
        if ticket.error:
            raise ticket.error
        return ticket.answer

    def _lead(self) -> None:
        with self.lock:
            batch, self.waiting = self.waiting[:_LARGEST_BATCH], self.waiting[_LARGEST_BATCH:]
        try:
            for ticket, answer in zip(batch, self.trip([ticket.item for ticket in batch]), strict=True):
                ticket.answer = answer
        except BaseException as error:
            for ticket in batch:
                ticket.error = error
        with self.lock:
            self.led = bool(self.waiting)
            if self.waiting:
                self.waiting[0].leads = True
                self.waiting[0].woken.release()
        for ticket in batch[1:]:
            ticket.woken.release()
