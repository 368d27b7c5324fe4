"""Data that a release stored opens unchanged, and works. `sample_data` describes what the snapshots hold."""

import contextlib
import json
import re

import httpx2
import pytest

from tests.client import Api
from tests.compatibility import sample_data
from tests.compatibility.snapshot import RELEASES, Snapshot
from tests.provider import Provider
from tests.servers import Site
from tests.upstream import Upstream
from tests.waiting import wait_for

pytestmark = pytest.mark.slow

BO = {"name": "Bo"}


class Installation:
    """A restored snapshot, served by the present code."""

    def __init__(self, site, snapshot, upstream, provider):
        self.site = site
        self.snapshot = snapshot
        self.facts = snapshot.facts
        self.upstream = upstream
        self.provider = provider

    def start(self):
        self.server = self.site.serve()
        self.admin = self.client("admin")
        self.app = self.client("app")
        self.approver = self.client("ada")

    def client(self, key_name):
        return Api(self.server.url, self.facts["keys"][key_name])

    def browser(self, **options):
        return httpx2.Client(base_url=self.server.url, trust_env=False, timeout=90, **options)

    def output_of(self, *command):
        process = self.site.command(*command)
        assert process.returncode == 0, process.stderr
        return process.stdout

    def reply_to(self, call_id):
        return wait_for(lambda: self.app.get(f"calls/{call_id}").body.get("reply"), "the long call")

    def paths_sent(self, cents):
        """Each test moves an amount of its own, and so can tell its requests from the others'."""
        posts = [request for request in self.upstream.requests if request.method == "POST"]
        return [request.path for request in posts if json.loads(request.body) == {"cents": cents}]


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request):
    return request.param


@contextlib.contextmanager
def restored(request, folder, release, database):
    site = Site(folder)
    if database == "postgres":
        site.settings["database_url"] = request.getfixturevalue("postgres").new_database()
        site.settings["redis_url"] = request.getfixturevalue("redis").url
    with Upstream() as upstream, Provider() as provider:
        snapshot = Snapshot(release, database, upstream=upstream, provider=provider)
        snapshot.restore(site)
        try:
            yield Installation(site, snapshot, upstream, provider)
        finally:
            site.stop()
        assert provider.complaints == []


@pytest.fixture(scope="module")
def upgraded(request, tmp_path_factory, release, database):
    """Shared, so its tests change no definition, and each uses up something that no other needs."""
    with restored(request, tmp_path_factory.mktemp("upgraded"), release, database) as installation:
        installation.start()
        yield installation


@pytest.fixture
def unopened(request, tmp_path, release, database):
    """For one test, and not yet touched by the present code."""
    with restored(request, tmp_path, release, database) as installation:
        yield installation


def test_the_feed_has_each_stored_call_once(upgraded):
    stored = [call["id"] for call in upgraded.admin.rows("calls", limit=1000) if call["outcome"] != "running"]

    def page_with_all():
        page = upgraded.admin.get("calls", after="0", limit=1000).body
        return set(stored) <= {call["id"] for call in page["results"]} and page

    page = wait_for(page_with_all, "the calls")
    assert stored
    assert len({call["id"] for call in page["results"]}) == len(page["results"])
    assert "warnings" not in page


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        pytest.param("hello", BO, "Grüezi, Bo", id="python"),
        pytest.param("order", {"id": "7"}, 1, id="http"),
        pytest.param("price", {"item": "tea"}, {"cents": 250}, id="sql"),
        pytest.param("with_tax", {"cents": 100}, 120, id="function"),
        pytest.param("quote", {"item": "tea"}, 300, id="workflow"),
    ],
)
def test_each_kind_of_tool_runs_in_its_stored_version(upgraded, tool, arguments, result):
    answer = upgraded.app.call(tool, arguments)
    assert answer.result == result
    assert answer["version"] == 1


def test_saved_tests_pass(upgraded):
    assert "hello: 1 of 1 pass" in upgraded.output_of("check_tools")


def test_versions_keep_their_states(upgraded):
    states = {row["version"]: row["state"] for row in upgraded.admin.rows("tools/greet/versions")}
    assert states == {1: "superseded", 2: "published", 3: "withdrawn", 4: "draft"}
    assert upgraded.app.call("greet", BO).result == "Published, Bo"
    assert upgraded.app.call("greet", BO, version=1).result == "Superseded, Bo"
    assert upgraded.app.call("greet", BO, version=3).error["code"] == "not_found"
    assert upgraded.admin.post("tools/greet/test", {"version": 4, "arguments": BO}).result == "Draft, Bo"


def test_a_draft_can_be_published_and_rolled_back(unopened):
    unopened.start()
    unopened.admin.post("tools/greet/publish", {}).expect(200)
    assert unopened.app.call("greet", BO).result == "Draft, Bo"
    unopened.admin.post("tools/greet/rollback", {"version": 1}).expect(200)
    assert unopened.app.call("greet", BO).result == "Superseded, Bo"
    assert unopened.admin.put("tools/greet", sample_data.greeting("New"))["version"] == 5


def test_saving_an_unchanged_definition_makes_no_version(upgraded):
    for name, definition in upgraded.facts["definitions"].items():
        assert upgraded.admin.put(f"tools/{name}", definition)["version"] == 1, name


def test_sending_back_a_tool_as_it_was_read_makes_no_version(upgraded):
    for name in upgraded.facts["definitions"]:
        tool = upgraded.admin.get(f"tools/{name}").body
        assert upgraded.admin.put(f"tools/{name}", tool)["version"] == 1, name


def test_keys_keep_their_rights(upgraded):
    assert upgraded.admin.get("callers").status == 200
    assert upgraded.app.get("callers").status == 403
    assert upgraded.approver.call("hello", BO).error["code"] == "unknown_tool"
    assert upgraded.client("revoked").call("hello", BO).error["code"] == "unauthenticated"


def test_a_password_signs_in(upgraded):
    with upgraded.browser() as browser:
        assert browser.get("/account").status_code == 302
        sample_data.sign_in(browser)
        assert browser.get("/account").status_code == 200


def test_a_browser_stays_signed_in(upgraded):
    with upgraded.browser(cookies={"toolcrib_session": upgraded.facts["cookie"]}) as browser:
        assert browser.get("/account").status_code == 200


def test_an_encrypted_secret_reaches_the_remote_api(upgraded):
    upgraded.app.call("order", {"id": "secret"}).expect(200)
    [request] = [each for each in upgraded.upstream.requests if each.path == "/orders/secret"]
    assert request.headers["Authorization"] == sample_data.SHOP_TOKEN
    assert upgraded.admin.get("connections/shop")["secret_headers"] == {"Authorization": "***"}


def test_a_pending_call_is_approved_and_runs_once(upgraded):
    approval_id = upgraded.facts["pending_approval"]
    repeated = upgraded.app.call("refund", {"cents": 2})
    assert repeated.error["approval_id"] == approval_id
    upgraded.approver.approve(repeated)
    upgraded.app.call("refund", {"cents": 2}).expect(200)
    assert upgraded.paths_sent(cents=2) == ["/refund"]
    assert upgraded.app.get(f"approvals/{approval_id}")["status"] == "used"


def test_an_idempotency_key_replays_its_reply(upgraded):
    key = {"Idempotency-Key": "first payment"}
    replayed = upgraded.app.call("pay", {"cents": "1"}, key)
    assert replayed.body == upgraded.facts["payment"]
    assert replayed.headers["Idempotent-Replayed"] == "true"
    assert upgraded.paths_sent(cents=1) == []
    assert upgraded.app.call("pay", {"cents": 9}, key).error["code"] == "conflict"


def test_a_half_spent_quota_runs_out(upgraded):
    assert upgraded.app.call("with_quota", BO).headers["X-Quota-Remaining"] == "1"
    assert upgraded.app.call("with_quota", BO).headers["X-Quota-Remaining"] == "0"
    assert upgraded.app.call("with_quota", BO).error["code"] == "quota_exceeded"


def test_a_half_spent_rate_limit_runs_out(upgraded):
    if "redis_url" in upgraded.site.settings:  # Counts in Redis start again after an upgrade.
        assert upgraded.app.call("with_limit", BO).status == 200
    assert upgraded.app.call("with_limit", BO).status == 200
    assert upgraded.app.call("with_limit", BO).error["code"] == "rate_limited"


def test_a_result_that_was_cached_under_row_ids_is_not_used(upgraded):
    answer = upgraded.app.call("cached", BO)
    assert answer.result == "Hi, Bo"
    assert answer["cached"] is False


def test_a_session_keeps_its_state(upgraded):
    answer = upgraded.app.call("remember", {"item": "milk"}, user_id="bo", session_id="visit")
    assert answer.result == ["tea", "milk"]


def test_a_conversation_goes_on(upgraded):
    upgraded.provider.says("You are welcome.")
    run = upgraded.app.post("agent/runs", {"connection": "model", "input": "Thanks.", "session_id": "chat"})
    assert run["answer"] == "You are welcome."
    request = upgraded.provider.requests[-1]
    said = [message.get("content") for message in request.json["messages"][1:]]
    assert said == ["What is tea?", None, '{"cents":250}', "Tea costs 250 cents.", "Thanks."]


def test_a_paused_agent_run_goes_on(upgraded):
    upgraded.provider.says("Refunded.")
    upgraded.approver.post(f"approvals/{upgraded.facts['agent_approval']}/approve").expect(200)
    run = upgraded.app.post("agent/runs", {"connection": "model", "session_id": "paused"})
    assert run["answer"] == "Refunded."
    assert upgraded.paths_sent(cents=3) == ["/refund"]


def test_a_queued_call_runs_once(upgraded):
    reply = upgraded.reply_to(upgraded.facts["queued_call"])
    assert reply.get("result") == {"ok": 1}, reply

    def replay():
        answer = upgraded.app.call("pay", {"cents": 4}, {"Idempotency-Key": "later"})
        return answer.status != 409 and answer  # The key is settled just after the reply is stored.

    assert wait_for(replay, "the replay")["call_id"] == upgraded.facts["queued_call"]
    assert upgraded.paths_sent(cents=4) == ["/pay"]


def test_a_queued_call_keeps_its_approval(upgraded):
    reply = upgraded.reply_to(upgraded.facts["queued_approved_call"])
    assert reply.get("result") == {"ok": 1}, reply
    assert upgraded.paths_sent(cents=5) == ["/refund"]


def test_an_ended_long_call_keeps_its_reply(upgraded):
    reply = upgraded.facts["ended_call"]
    assert upgraded.reply_to(reply["call_id"]) == reply


def test_a_record_reads_as_it_did(upgraded):
    released = upgraded.facts["payment_record"]
    present = upgraded.admin.record(upgraded.facts["payment"])
    assert {name: present[name] for name in released} == released


def test_the_sealed_log_matches_its_checkpoint_and_can_be_extended(unopened):
    def verify(checkpoint):
        output = unopened.output_of("audit", "verify", "--checkpoint", checkpoint)
        return int(re.search(r"(\d+) are sealed", output)[1]), output.split()[-1]

    released_checkpoint = unopened.facts["checkpoint"]
    sealed_before, checkpoint = verify(released_checkpoint)
    assert checkpoint == released_checkpoint

    unopened.start()
    unopened.reply_to(unopened.facts["queued_call"])
    unopened.reply_to(unopened.facts["queued_approved_call"])
    unopened.app.call("hello", BO).expect(200)
    unopened.admin.put("roles/newcomers", {}).expect(201)
    unopened.server.stop()

    sealed_after, checkpoint = verify(released_checkpoint)
    # The two queued calls, the workflow's step, the new call and the new role.
    assert sealed_after == sealed_before + 5
    assert checkpoint != released_checkpoint


def test_the_exported_file_applies_without_a_change(upgraded, tmp_path):
    file = tmp_path / "export.yaml"
    file.write_text(upgraded.snapshot.export, "utf-8")
    assert upgraded.output_of("apply", file, "--prune") == "No changes.\n"


def test_the_export_is_the_releases_with_the_later_policy_fields_at_their_defaults(upgraded):
    """A policy is exported in full, because `apply` leaves a field that is missing as it is."""
    later_fields = {f"    {field}\n" for field in ("rules: []", "redact: null", "isolation: user")}
    lines = upgraded.output_of("export").splitlines(keepends=True)
    assert "".join(line for line in lines if line not in later_fields) == upgraded.snapshot.export
