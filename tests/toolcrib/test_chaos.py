"""Two servers under load, while keys are revoked, versions published and processes killed at seeded moments."""

import contextlib
import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import httpx2

from tests.client import Api
from tests.servers import children
from tests.upstream import reply
from tests.waiting import wait_for

SEED = 20_260_101
CLIENTS = 6
STEPS = 3
EVENTS = ["revoke"] * 8 + ["publish"] * 4 + ["kill process"] * 3 + ["kill server"]


@dataclass
class Request:
    key_id: str
    sent_at: float
    writes: list  # Each write has a number of its own, and they are made in this order.
    replies: list  # These are the replies to its calls, if it was answered.


class Chaos:
    def __init__(self, site, upstream):
        self.site = site
        self.servers = [server.wait_until_ready() for server in (site.start("serve"), site.start("serve"))]
        self.random = random.Random(SEED)
        self.write_numbers = itertools.count(step=STEPS)
        self.requests = []
        self.arrivals = []  # These are the number and the time of each write that reached the upstream.
        self.revoked_at = {}
        self.published_at = {}
        self.stopped = threading.Event()
        upstream.answers(reply(body=self.note_write, delay=0.05))

        admin = self.servers[0].admin
        self.role = admin.role()
        self.pay = admin.payment_tool(upstream, roles=[self.role])
        steps = [{"tool": self.pay, "arguments": {"cents": f"{{{{input.n{n}}}}}"}} for n in range(STEPS)]
        spec = {"steps": steps, "sequential": True}
        self.workflow = admin.define("workflow", spec, roles=[self.role]).expect(201)["name"]
        self.callers = [admin.caller(self.role).name for _ in range(CLIENTS)]
        self.keys = [self.new_key(caller) for caller in self.callers]
        self.publish()

    def note_write(self, request):
        self.arrivals.append((json.loads(request.body)["cents"], time.monotonic()))
        return {"ok": 1}

    def as_admin(self, method, path, body=None):
        """Tries the servers in turn until one has made the change."""

        def made():
            for server in self.servers:
                with contextlib.suppress(httpx2.TransportError):
                    if (answer := server.admin.request(method, path, body)).status < 300:
                        return answer
            return None

        return wait_for(made, f"{method} {path}")

    def new_key(self, caller):
        return SimpleNamespace(**self.as_admin("POST", "keys", {"caller": caller}).body)

    def revoke(self):
        client = self.random.randrange(CLIENTS)
        old = self.keys[client]
        self.as_admin("DELETE", f"keys/{old.id}")
        self.revoked_at[old.id] = time.monotonic()
        time.sleep(0.2)  # The client goes on with the old key for a moment.
        self.keys[client] = self.new_key(self.callers[client])

    def publish(self):
        edition = len(self.published_at)
        spec = {"code": f"def f(): return {edition}"}
        self.as_admin("PUT", "tools/edition", {"kind": "python", "spec": spec, "roles": [self.role]})
        self.published_at[edition] = time.monotonic()

    def kill_process(self):
        """Kills a server process, which its main process replaces."""
        server = self.random.choice(self.servers)
        for process_id in wait_for(lambda: children(server.process.pid), "a server process"):
            os.kill(process_id, signal.SIGKILL)

    def kill_server(self):
        index = self.random.randrange(2)
        self.servers[index].kill()
        self.servers[index] = self.site.serve()

    def run_client(self, client):
        own_random = random.Random(SEED + client)
        for way in itertools.cycle(["call", "batch", "read", "workflow", "long call"]):
            if self.stopped.is_set():
                return
            key, first = self.keys[client], next(self.write_numbers)
            count = {"batch": STEPS, "workflow": STEPS, "read": 0}.get(way, 1)
            request = Request(key.id, time.monotonic(), list(range(first, first + count)), [])
            self.requests.append(request)
            # A client that hears nothing sends the same request to the other server, with the same key.
            for server in own_random.sample(self.servers, 2):
                with contextlib.suppress(httpx2.TransportError):
                    answer = self.send(Api(server.url, key.key), way, request.writes, f"request-{first}")
                    request.replies = answer.body.get("results", [answer.body])
                    break
            time.sleep(0.02)

    def send(self, api, way, writes, idempotency_key):
        headers = {"Idempotency-Key": idempotency_key}
        if way == "read":
            return api.call("edition")
        if way == "workflow":
            return api.call(self.workflow, {f"n{n}": cents for n, cents in enumerate(writes)}, headers)
        if way == "batch":
            calls = [{"tool": self.pay, "arguments": {"cents": cents}} for cents in writes]
            return api.post("batch", {"calls": calls, "sequential": True}, headers=headers)
        return (api.call if way == "call" else api.call_async)(self.pay, {"cents": writes[0]}, headers)

    def run(self):
        clients = [threading.Thread(target=self.run_client, args=[client]) for client in range(CLIENTS)]
        for client in clients:
            client.start()
        try:
            for event in self.random.sample(EVENTS, len(EVENTS)):
                # The load must be getting through, or a slow machine would test nothing.
                wanted = len(self.arrivals) + self.random.randint(5, 25)
                wait_for(lambda wanted=wanted: len(self.arrivals) >= wanted, "more writes")
                getattr(self, event.replace(" ", "_"))()
        finally:
            self.stopped.set()
            for client in clients:
                client.join()

    def records(self):
        """Every record, once no call is running any more."""
        wait_for(lambda: not self.as_admin("GET", "calls?outcome=running")["results"], "every call to end")
        records, address = {}, "calls?limit=1000"
        while address:
            page = self.as_admin("GET", address)
            records |= {record["id"]: record for record in page["results"]}
            address = page["next"] and page["next"].partition("/api/v1/")[2]
        return records


def test_the_guarantees_hold_while_things_change_and_break(cluster, upstream):
    del cluster.settings["broker_url"]
    chaos = Chaos(cluster, upstream)
    chaos.run()
    records = chaos.records()
    replies = [reply for request in chaos.requests for reply in request.replies if "call_id" in reply]
    arrived_at = dict(chaos.arrivals)

    # Every call that was acknowledged has a record, which says what its caller was told.
    assert [reply for reply in replies if reply["call_id"] not in records] == []
    told = {
        reply["call_id"]: "ok" if reply["ok"] else reply["error"]["code"]
        for reply in replies
        if "state" not in reply
    }
    assert {call_id: records[call_id]["outcome"] for call_id in told} == told

    # No write ran twice, and none ran without a record.
    assert [cents for cents, runs in Counter(cents for cents, _ in chaos.arrivals).items() if runs > 1] == []
    recorded = {record["arguments"]["cents"] for record in records.values() if record["tool"] == chaos.pay}
    assert set(arrived_at) <= recorded

    # A write begins after its request was sent, and after the write before it has arrived.
    for request in chaos.requests:
        begun_after = request.sent_at
        for cents in request.writes:
            if cents in arrived_at:
                assert begun_after < chaos.revoked_at.get(request.key_id, float("inf")), request
                begun_after = arrived_at[cents]

    # A call gets the version that was last published before it was sent, or a later one.
    for request in chaos.requests:
        if not request.writes and request.replies and request.replies[0]["ok"]:
            latest = max(edition for edition, at in chaos.published_at.items() if at < request.sent_at)
            assert request.replies[0]["result"] >= latest

    # The run did meet revocations and kills.
    assert any(
        request.sent_at > chaos.revoked_at.get(request.key_id, float("inf")) for request in chaos.requests
    )
    assert "outcome_unknown" in {record["outcome"] for record in records.values()}
    cluster.stop()
    assert cluster.command("audit", "verify").returncode == 0
