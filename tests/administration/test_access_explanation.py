"""Explain and dry runs agree with real calls, and name the cause of a refusal."""

import random
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from registry.models import ApiKey, Connection
from tests.browsing import PageClient
from tests.client import python_tool, unique

ONE = "def f(): return 1"


def failed_checks(api, tool, caller):
    report = api.get(f"tools/{tool}/explain", caller=caller.name).expect(200)
    failed = [check for check in report["checks"] if not check["passes"]]
    assert report["allowed"] == (not failed)
    return failed


def key_id_of(caller):
    return caller.key.split("_")[1]


def expire_key(api, caller):
    """The API takes no time in the past. The change that follows makes the server load the key again."""
    ApiKey.objects.filter(pk=key_id_of(caller)).update(expires_at=timezone.now() - timedelta(days=1))
    api.role()


def test_an_app_without_a_live_key_may_not_call(in_process_server, api):
    tool = api.tool(ONE)
    app = api.user_of(tool)
    api.delete(f"keys/{key_id_of(app)}").expect(204)
    [check] = failed_checks(api, tool, app)
    assert check["message"] == "All of the caller's keys have expired or been revoked."
    links = PageClient(in_process_server, "admin").links(f"/explain?tool={tool}&caller={app.name}")
    assert ("Create a key.", f"/keys?q={app.name}") in links


def test_a_step_that_the_app_lacks_is_named_and_linked(in_process_server, api):
    step = api.tool(ONE)
    workflow = api.workflow(api.workflow(step, requires_auth=False, rate_limit="99/minute"))
    app = api.user_of(workflow)
    [check] = failed_checks(api, workflow, app)
    assert check["tool"] == step
    assert "only admins may call it" in check["message"]
    assert app.call(workflow, dry_run=True).refusal == (424, "unknown_tool")
    assert app.call(workflow).refusal == (424, "unknown_tool")
    links = PageClient(in_process_server, "admin").links(f"/explain?tool={workflow}&caller={app.name}")
    assert (f"Open the policy of {step}.", f"/tools/{step}/policy") in links


def test_code_that_declares_a_tool_which_the_app_lacks_may_fail_partway(in_process_server, api):
    spec = {"code": ONE, "tools": [api.tool(ONE)]}
    tool = api.define("python", spec)["name"]
    app = api.user_of(tool)
    [check] = failed_checks(api, tool, app)
    assert check["certain"] is False
    assert "can call" in app.call(tool, dry_run=True).error["message"]
    page = PageClient(in_process_server, "admin").read(f"/explain?tool={tool}&caller={app.name}")
    assert f"{app.name} can start {tool}, but it may be refused partway" in page


def test_a_steps_bound_argument_is_asked_for(api):
    workflow = api.workflow(api.tool("def f(who: str): return who", bind={"who": "user_id"}))
    [binding] = [
        check for check in api.get(f"tools/{workflow}/explain")["checks"] if check["check"] == "binding"
    ]
    assert "Toolcrib-User" in binding["message"]
    assert api.call(workflow, dry_run=True).refusal == (424, "invalid_input")
    assert api.call(workflow).refusal == (424, "invalid_input")
    assert api.call(workflow, dry_run=True, user_id="ann").status == 200


def test_a_missing_connection_is_named(api):
    connection = api.connection("http", "https://api.example")
    tool = api.define("http", {"connection": connection, "method": "GET", "path": "/"})["name"]
    Connection.objects.filter(name=connection).delete()
    app = api.user_of(tool)
    assert [check["connection"] for check in failed_checks(api, tool, app)] == [connection]
    assert app.call(tool, dry_run=True).refusal == (424, "tool_error")
    assert app.call(tool).refusal == (424, "tool_error")


def test_a_cache_time_without_effect_is_called_so_everywhere(in_process_server, api):
    workflow = api.workflow(api.tool(ONE), effect="read", cache={"ttl_seconds": 600})
    admin = PageClient(in_process_server, "admin")
    for path in (f"/tools/{workflow}", f"/tools/{workflow}/policy", f"/explain?tool={workflow}"):
        assert "no effect" in admin.read(path)
        assert not re.search(r"\b600", admin.read(path))  # The page may list a name such as role_600.
    assert [api.call(workflow)["cached"] for _ in range(2)] == [False, False]


def random_registry(api, chance):
    """Makes tools and workflows in every state, and callers with random roles. Returns both."""
    roles = [api.role() for _ in range(3)]
    tools = []
    for number in range(8):
        policy = {
            "roles": chance.sample(roles, chance.choice([1, 2, 3, 3])),
            "requires_approval": chance.random() < 0.12,
        }
        policy |= chance.choice(
            [{}, {}, {}, {"rate_limit": "2/day"}, {"quota": "2/day"}, {"total_rate_limit": "4/day"}]
        )
        if number < 3:
            tools.append(api.tool(ONE, **policy))
        else:
            tools.append(api.workflow(*chance.choices(tools, k=chance.randint(1, 2)), **policy))
    first, second, third = chance.sample(tools, 3)
    if chance.random() < 0.5:
        api.patch(f"tools/{first}", {"enabled": False})
    if chance.random() < 0.5:
        api.delete(f"tools/{second}")
    if chance.random() < 0.5:
        api.delete(f"tools/{third}")
        api.put(f"tools/{third}", python_tool(ONE), draft="true").expect(200)
    callers = [api.caller(*chance.sample(roles, chance.randint(0, 3))) for _ in range(4)]
    mishaps = [
        lambda caller: api.delete(f"keys/{key_id_of(caller)}"),
        lambda caller: api.put(f"callers/{caller.name}", {"enabled": False}),
        lambda caller: expire_key(api, caller),
    ]
    chance.choice(mishaps)(callers[0])
    return tools, callers


@pytest.mark.parametrize("seed", range(4))
def test_explain_agrees_with_real_calls(api, seed):
    chance = random.Random(seed)
    tools, callers = random_registry(api, chance)
    outcomes = set()
    for caller, tool in ((chance.choice(callers), chance.choice(tools)) for _ in range(50)):
        report = api.get(f"tools/{tool}/explain", caller=caller.name).body
        dry_run, answer = caller.call(tool, dry_run=True), caller.call(tool)
        was_held = answer.status == 403 and answer.error["code"] == "approval_required"
        if was_held and report["allowed"]:
            api.approve(answer)
            answer = caller.call(tool)
        facts = (report, answer.text)
        assert report["allowed"] == (answer.status == 200), facts
        if report["allowed"]:
            assert was_held == any(
                check["check"] == "approval" and check["required"] for check in report["checks"]
            )
        # A dry run spends no limit, and so is not refused by one.
        obstacles = [
            check
            for check in report["checks"]
            if not check["passes"] and " left this " not in check["message"]
        ]
        assert (dry_run.status == 200) == (not obstacles), facts
        outcomes.add(report["allowed"])
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("change", "is_granted", "effect"),
    [
        ({}, True, "{role} may now call {tool}."),
        (
            {"enabled": False},
            True,
            "{tool} now lists {role}, but nobody can call it, because it is disabled.",
        ),
        (
            {"requires_auth": False, "rate_limit": "9/day"},
            False,
            "anyone may call it, because it needs no key.",
        ),
    ],
)
def test_the_matrix_reports_the_real_effect_of_a_tick(in_process_server, api, change, is_granted, effect):
    role = api.role()
    tool = api.tool(ONE, unique("ticked"), roles=[] if is_granted else [role], **change)
    admin = PageClient(in_process_server, "admin")
    form = {"tool": tool, "role": role} | ({"granted": "on"} if is_granted else {})
    assert effect.format(role=role, tool=tool) in admin.send_form("POST", "/matrix", form).text
    assert ("Disabled" in admin.read(f"/matrix?q={tool}")) == ("enabled" in change)
