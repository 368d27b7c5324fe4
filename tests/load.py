"""Keeps calling tools in the background while a test breaks something."""

import threading

import httpx2

from tests.waiting import wait_for

ADD = ("add", {"a": 2, "b": 3})


class Load:
    def __init__(self, api, *calls, threads=8):
        self.api = api
        self.answers = []
        self.transport_errors = []
        self.stopped = threading.Event()
        self.threads = [threading.Thread(target=self.work, args=[calls or [ADD]]) for _ in range(threads)]

    def work(self, calls):
        for _ in range(20_000):
            for call in calls:
                if self.stopped.wait(0.005):
                    return
                try:
                    self.answers.append(self.api.call(*call))
                except httpx2.TransportError as error:
                    self.transport_errors.append(error)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        self.wait_for_streak(200)
        return self

    def __exit__(self, *_):
        self.stopped.set()
        for thread in self.threads:
            thread.join()

    def wait_for_streak(self, status, length=40):
        """Waits until `length` new answers in a row have that status."""
        first = len(self.answers)
        wait_for(
            lambda: [a.status for a in self.answers[first:][-length:]] == [status] * length,
            f"status {status}",
        )

    @property
    def outcomes(self):
        return {"ok" if answer.status == 200 else answer.error["code"] for answer in self.answers}

    def assert_all_recorded(self, api):
        """Asserts that each call that succeeded is in the audit log as a success."""
        recorded = {}
        address = "calls?limit=1000"
        while address:
            page = api.get(address).expect(200)
            recorded |= {record["id"]: record["outcome"] for record in page["results"]}
            address = page["next"]
        assert {recorded.get(answer["call_id"]) for answer in self.answers if answer.status == 200} == {"ok"}
