"""Canary releases: who runs which version, how one ends, and its place in files."""

import re
import statistics
import threading

import pytest

from administration.monitoring.canaries import judge_canaries
from benchmarks.canaries import Scenario, simulate
from registry.models import Tool
from tests.client import in_parallel, python_tool, unique
from tests.upstream import reply
from tests.waiting import wait_for

USERS = [f"user-{number}" for number in range(20)]
GOOD = "def main(n: int = 1) -> int:\n    return {} // n"
OLD, NEW = GOOD.format(1), GOOD.format(2)


def draft(api, name, code, **fields):
    return api.put(f"tools/{name}", python_tool(code, **fields), draft="true").expect(200)


def publish_canary(api, name, percent=50, **body):
    return api.post(f"tools/{name}/publish", {"canary": {"percent": percent}, **body})


def with_canary(api, code=NEW, percent=50, **fields):
    """Returns the name of a tool whose version 2 is a canary."""
    name = api.tool(OLD, **fields)
    draft(api, name, code, **fields)
    publish_canary(api, name, percent).expect(200)
    return name


def versions_run(api, name, users=USERS):
    return {user: api.call(name, user_id=user, dry_run=True).expect(200)["version"] for user in users}


def users_on(api, name, version):
    return [user for user, run in versions_run(api, name).items() if run == version]


def states(api, name):
    return {row["version"]: row["state"] for row in api.rows(f"tools/{name}/versions")}


def judge_now():
    """Django refuses to query on this thread once a browser has been started."""
    in_parallel(1, lambda _: judge_canaries())


def wait_for_rollback(api, name):
    wait_for(lambda: judge_now() or states(api, name)[2] == "withdrawn", "the rollback", seconds=10)


def judged(api, name, calls):
    """Returns the comparison once it has this many calls, without waiting for the periodic task."""

    def current():
        judge_now()
        found = api.get(f"tools/{name}/canary").body
        return found["old"]["calls"] + found["new"]["calls"] >= calls and found

    return wait_for(current, "the counts", seconds=10)


def http_tool(api, upstream, percent, **fields):
    """Returns a tool whose two versions ask `upstream`, which is quicker than starting workers."""
    spec = {"connection": api.connection("http", upstream.url), "method": "GET", "path": "/old"}
    name = api.define("http", spec, **fields).expect(201)["name"]
    document = {"kind": "http", "description": "A tool.", "spec": spec | {"path": "/new"}, **fields}
    api.put(f"tools/{name}", document, draft="true").expect(200)
    publish_canary(api, name, percent).expect(200)
    return name


def fail_on_new(handler, request):
    reply(500 if handler.path == "/new" else 200, {})(handler, request)


def failed_canary(api, upstream):
    name = http_tool(api, upstream, 100)
    exported = entry_of(api, name)
    upstream.answers(fail_on_new)
    for _ in range(10):
        api.call(name)
    wait_for_rollback(api, name)
    return name, exported


def entry_of(api, name):
    return next(tool for tool in api.get("export")["tools"] if tool["name"] == name)


def test_users_stay_on_one_version_and_a_higher_percentage_only_adds(api):
    name = with_canary(api, percent=30)
    first = users_on(api, name, 2)
    assert 0 < len(first) < len(USERS)
    assert api.call(name, user_id=first[0]).result == 2
    assert publish_canary(api, name, 70)["canary"]["percent"] == 70
    assert set(first) < set(users_on(api, name, 2))
    assert api.get(f"tools/{name}")["version"] == 1
    assert states(api, name) == {1: "published", 2: "canary"}


def test_publishing_again_completes_the_canary_and_not_a_later_draft(api):
    name = with_canary(api)
    draft(api, name, GOOD.format(3))
    assert publish_canary(api, name, version=3).refusal == (409, "conflict")
    assert "canary" not in api.post(f"tools/{name}/publish", {}).expect(200).body
    assert states(api, name) == {1: "superseded", 2: "published", 3: "draft"}
    assert api.get(f"tools/{name}/canary")["state"] == "completed"


def test_a_rollback_ends_only_the_canary(api):
    name = with_canary(api, percent=100)
    assert api.call(name, version=1).result == 1
    assert api.call(name, version=7).error["message"].endswith("Leave version out to use 2.")
    assert api.post(f"tools/{name}/withdraw", {"version": 2}).refusal == (409, "conflict")
    api.post(f"tools/{name}/rollback", {}).expect(200)
    assert api.call(name).result == 1
    assert api.call(name, version=2).refusal == (404, "not_found")
    assert states(api, name) == {1: "published", 2: "withdrawn"}


def test_saving_keeps_the_canary_unless_another_version_goes_live(api):
    name = with_canary(api)
    as_read = api.get(f"tools/{name}").body
    assert api.put(f"tools/{name}", as_read)["revision"] == as_read["revision"]
    assert api.save(NEW, name, canary={"percent": 5}).paths == ["canary"]
    replaced = api.save(GOOD.format(3), name)
    assert replaced["warnings"] == ["Version 2, a canary, is stopped and withdrawn by this."]
    assert states(api, name) == {1: "superseded", 2: "withdrawn", 3: "published"}


def test_archiving_ends_the_canary(api):
    name = with_canary(api, percent=100)
    api.delete(f"tools/{name}").expect(204)
    assert api.post(f"tools/{name}/publish", {})["version"] == 1
    assert api.call(name).result == 1


@pytest.mark.parametrize(
    ("code", "fields", "cause"),
    [
        ("def main(n: int, m: int) -> int:\n    return 2", {}, "The parameter m is now required."),
        (NEW, {"effect": "write"}, "Its effect is write"),
        (NEW, {"returns": {"type": "string"}}, "Its result may not fit"),
        (NEW, {"tests": [{"arguments": {}, "result": 5}]}, "fails"),
    ],
)
def test_a_version_that_would_break_callers_is_no_canary(api, code, fields, cause):
    shared = {"effect": "read", "returns": {"type": "integer"}}
    name = api.tool(OLD, **shared)
    draft(api, name, code, **shared | fields)
    refused = publish_canary(api, name)
    assert refused.refusal == (422, "invalid_definition")
    assert cause in refused.error["message"]
    assert states(api, name) == {1: "published", 2: "draft"}


def test_a_canary_needs_a_percentage_a_draft_and_the_permission(api):
    name = api.tool(OLD)
    for percent in (0, 101, 2.5, "10", True):
        assert publish_canary(api, name, percent).paths == ["canary.percent"]
    assert "Save a draft" in publish_canary(api, name).error["message"]
    assert api.get(f"tools/{name}/canary").refusal == (404, "not_found")
    caller = api.user_of(name)
    assert publish_canary(caller, name).refusal == (403, "forbidden")
    assert caller.get(f"tools/{name}/canary").refusal == (403, "forbidden")


def test_nested_long_and_cached_calls_run_the_users_version(api):
    name = with_canary(api, effect="read", cache={"ttl_seconds": 60, "scope": "shared"})
    users = {run: user for user, run in versions_run(api, name).items()}
    workflow = api.workflow(name)
    for version in (1, 2):
        assert api.wait_for_outcome(api.call_async(name, user_id=users[version]))["result"] == version
        assert api.call(workflow, user_id=users[version]).result == version
    assert judged(api, name, 2)["new"]["calls"] == 1


def test_a_replay_outlasts_the_canary(api):
    name = with_canary(api, percent=100)
    key = {"Idempotency-Key": unique("key")}
    first = api.call(name, headers=key)
    api.post(f"tools/{name}/rollback", {}).expect(200)
    assert api.call(name, headers=key).body == first.body


def test_an_approval_covers_the_versions_that_its_user_runs(api):
    name = with_canary(api, percent=100, requires_approval=True)
    workflow = api.workflow(name)
    caller = api.user_of(name, workflow)
    api.approve(caller.call(workflow))
    assert caller.call(workflow).result == 2
    api.approve(caller.call(name))
    api.post(f"tools/{name}/rollback", {}).expect(200)
    assert caller.call(name).refusal == (403, "approval_required")


def test_what_only_the_canary_calls_secret_is_masked_above_it(api):
    plain = {"type": "object", "properties": {"pin": {"type": "string"}}}
    secret = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    code = "def main(pin=''):\n    return 1"
    name = api.tool(code, parameters=plain)
    spec = {"steps": [{"tool": name, "arguments": {"pin": "{{input.code}}"}}]}
    workflow = api.define("workflow", spec).expect(201)["name"]
    draft(api, name, code, parameters=secret)
    publish_canary(api, name, 100).expect(200)
    assert "opensesame" not in str(api.record(api.call(workflow, {"code": "opensesame"})))


def test_what_only_the_canary_uses_is_in_use(api, upstream):
    connection = api.connection("http", upstream.url)
    callee = api.tool(OLD)
    name = api.tool(OLD)
    document = python_tool(NEW, effect="read")
    document["spec"] |= {"connections": [connection], "tools": [callee]}
    api.put(f"tools/{name}", document, draft="true").expect(200)
    publish_canary(api, name).expect(200)
    assert api.delete(f"connections/{connection}").refusal == (409, "conflict")
    warnings = api.patch(f"tools/{callee}", {"enabled": False})["warnings"]
    assert f"It is called by {name}, which will fail without it." in warnings


def test_mistakes_trials_and_pinned_calls_do_not_count(api):
    name = with_canary(api, "def main(n: int = 1) -> int:\n    return 2 // n", percent=100)
    refusing = api.workflow(name)
    api.call(name, {"n": "many"}).expect(422)
    api.call(name, {"n": 0}, version=2).expect(424)
    assert not api.post(f"tools/{name}/test", {"arguments": {"n": 0}, "version": 2})["ok"]
    assert api.post(f"tools/{refusing}/test", {"arguments": {}})["result"] == 1
    api.call(name, {"n": 0}).expect(424)
    api.call(name).expect(200)
    comparison = judged(api, name, 2)
    assert comparison["new"]["calls"] == 2
    assert comparison["new"]["failures"] == 1
    assert comparison["old"]["calls"] == 0


def test_a_limit_that_refuses_a_nested_call_does_not_count(api):
    callee = api.tool(OLD, rate_limit="1/hour")
    name = api.tool(OLD)
    document = python_tool(
        f"from toolcrib import Context\ndef main(context: Context, n: int = 1) -> int:\n    return context.call('{callee}')",
        effect="read",
    )
    document["spec"]["tools"] = [callee]
    api.put(f"tools/{name}", document, draft="true").expect(200)
    publish_canary(api, name, 100).expect(200)
    api.call(name).expect(200)
    api.call(name).expect(424)
    api.patch(f"tools/{callee}", {"rate_limit": None}).expect(200)
    api.call(name).expect(200)
    assert judged(api, name, 2)["new"]["failures"] == 0


def test_an_upstreams_refusal_of_the_arguments_does_not_count(api, upstream):
    name = http_tool(api, upstream, 100)
    upstream.answers(reply(404), reply(400), reply(200, {}))
    for _ in range(3):
        api.call(name)
    assert judged(api, name, 1)["new"]["failures"] == 0


def test_one_caller_cannot_sink_a_canary_that_works_for_others(api, upstream):
    name = http_tool(api, upstream, 100)
    other = api.user_of(name)
    for _ in range(5):
        other.call(name).expect(200)
    upstream.answers(fail_on_new)
    for user in USERS:
        api.call(name, user_id=user).expect(424)
    comparison = judged(api, name, 25)
    assert comparison["verdict"] == "one_caller"
    assert comparison["state"] == "running"
    for _ in range(15):
        other.call(name)
    wait_for_rollback(api, name)


def add_good_runs(name, caller, *, new, old):
    """Stands for hours of traffic."""
    canary = Tool.objects.get(name=name).canary
    for is_new, calls in ((True, new), (False, old)):
        for group in range(20):
            canary.tallies.create(
                is_new=is_new, caller=caller, user_group=group, band=0, calls=calls // 20, failures=0
            )


def test_a_fault_that_begins_after_many_good_calls_is_found_at_once(api, upstream):
    name = http_tool(api, upstream, 100)
    add_good_runs(name, "admin", new=100_000, old=0)
    upstream.answers(reply(200, {}))
    api.call(name).expect(200)
    judged(api, name, 100_001)
    judge_now()
    upstream.answers(fail_on_new)
    for user in USERS:
        api.call(name, user_id=user)
    wait_for_rollback(api, name)
    comparison = api.get(f"tools/{name}/canary")
    assert re.match(r"Version 2 failed (\d+) of its last \1 calls", comparison["reason"])
    assert comparison["verdict"] == "worse"


def test_one_caller_who_fills_the_window_cannot_sink_a_canary(api, upstream):
    name = http_tool(api, upstream, 100)
    add_good_runs(name, "another", new=1000, old=0)
    upstream.answers(reply(200, {}))
    api.call(name).expect(200)
    judged(api, name, 1001)
    judge_now()
    upstream.answers(fail_on_new)
    for user in USERS:
        api.call(name, user_id=user).expect(424)
    assert judged(api, name, 1021)["verdict"] == "one_caller"


def test_an_outage_of_both_versions_is_not_the_canarys_fault(api, upstream):
    name = http_tool(api, upstream, 50)
    [old_user, *_], [new_user, *_] = users_on(api, name, 1), users_on(api, name, 2)
    upstream.answers(reply(500))
    for user in [old_user, new_user, new_user, new_user] * 5:
        api.call(name, user_id=user).expect(424)
    assert judged(api, name, 20)["verdict"] == "not_worse"


def test_a_bad_canary_is_rolled_back_once_by_two_servers(production_server, upstream, hooks):
    api = production_server.admin
    hook = hooks(api, "canary.stopped")
    site = production_server.site
    clients = [api, api.at(site.servers[1] if len(site.servers) > 1 else site.serve())]
    name = http_tool(api, upstream, 50)
    assert versions_run(clients[0], name) == versions_run(clients[1], name)
    upstream.answers(fail_on_new)
    stop = threading.Event()

    def call_until_rolled_back(index):
        for user in USERS * 100:
            if stop.is_set() or (user == USERS[0] and states(api, name)[2] == "withdrawn"):
                return stop.set()
            clients[index].call(name, user_id=user)
        return None

    in_parallel(2, call_until_rolled_back)
    assert users_on(clients[1], name, 2) == []
    [change] = [row for row in api.rows("changes", subject=name) if row["action"] == "rollback"]
    assert change["actor"] == "system:canary-check"
    assert change["after"]["reason"].startswith("Version 2 failed")
    [alert] = hook.wait()
    assert alert["data"]["reason"] == change["after"]["reason"]
    assert len(hook.deliveries) == 1


def test_a_file_neither_completes_nor_loses_a_canary(api):
    name = with_canary(api, percent=20)
    entry = entry_of(api, name)
    assert api.post("apply", {"tools": [entry]}).body == {"dry_run": False, "changes": [], "warnings": []}

    elsewhere = unique("tool")
    api.post("apply", {"tools": [entry | {"name": elsewhere}]}).expect(200)
    assert entry_of(api, elsewhere) == entry | {"name": elsewhere}

    api.post("apply", {"tools": [entry | {"canary": entry["canary"] | {"percent": 40}}]}).expect(200)
    silent = {key: value for key, value in entry.items() if key != "canary"}
    assert "goes on as a canary" in api.post("apply", {"tools": [silent]})["warnings"][0]
    assert api.get(f"tools/{name}")["canary"]["percent"] == 40
    api.post("apply", {"tools": [entry | {"canary": None}]}).expect(200)
    assert entry_of(api, name) == silent

    promoted = silent | entry["canary"]["definition"] | {"name": elsewhere}
    assert "completes the canary" in api.post("apply", {"tools": [promoted]})["warnings"][0]
    assert states(api, elsewhere) == {1: "superseded", 2: "published"}


@pytest.mark.parametrize(
    ("canary", "path"),
    [
        ({"percent": 10}, "canary.definition"),
        ({"percent": 10, "definition": python_tool(NEW, roles=[])}, "canary.definition.roles"),
        ({"percent": 10, "definition": python_tool(OLD)}, "canary"),
        (
            {"percent": 10, "definition": python_tool(NEW, tests=[{"arguments": {}, "result": 1}])},
            "canary.definition.tests[0]",
        ),
    ],
)
def test_a_mistake_in_a_files_canary_changes_nothing(api, canary, path):
    name = unique("tool")
    refused = api.post("apply", {"tools": [python_tool(OLD) | {"name": name, "canary": canary}]})
    assert refused.paths == [f"tools.{name}.{path}"]
    api.get(f"tools/{name}").expect(404)


def test_a_file_does_not_silently_bring_back_a_failed_canary(api, upstream):
    name, entry = failed_canary(api, upstream)
    applied = api.post("apply", {"tools": [entry]})
    assert applied["changes"] == []
    assert "was not started again" in applied["warnings"][0]
    promoted = entry | entry["canary"]["definition"] | {"canary": None}
    assert "brings back a canary" in api.post("apply", {"tools": [promoted]}, dry_run="true")["warnings"][0]
    assert "brings back a canary" in publish_canary(api, name, version=2)["warnings"][0]
    assert api.get(f"tools/{name}/canary")["new"]["calls"] == 0


@pytest.mark.parametrize(
    "scenario", [Scenario(10, 0.1, 0.1), Scenario(50, 0.4, 0.4), Scenario(100, 0.1, 0.1)]
)
def test_a_version_that_is_no_worse_is_left_alone(scenario):
    assert len(simulate(scenario, runs=200, calls=1000)) <= 1


@pytest.mark.parametrize("percent", [10, 100])
def test_a_broken_version_is_found_in_a_few_calls(percent):
    delays = simulate(Scenario(percent, 0.01, 0.5), runs=100, calls=1000)
    assert len(delays) == 100
    assert statistics.median(delays) <= 20
