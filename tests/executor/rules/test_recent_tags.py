"""Rules over the tags of the tools that were called earlier."""

import threading
import time
from types import SimpleNamespace

import pytest

from executor.guards import recent_tags
from registry.models import RecentTag, Tool
from tests.client import in_parallel, unique
from tests.executor.rules.policies import DENIED, deny
from tests.upstream import reply_when_set
from tests.waiting import wait_for


def create_tools(admin):
    page = admin.tool(
        "def f(fail: bool = False): return 1 // (not fail)",
        tags=["Untrusted"],
        cache={"ttl_seconds": 60, "scope": "shared"},
    )
    mail = admin.tool("def f(): return 'sent'", rules=[deny('"untrusted" in recent_tags')])
    return SimpleNamespace(page=page, mail=mail)


@pytest.fixture
def tools(api):
    return create_tools(api)


def test_tags_belong_to_a_session_or_else_to_the_caller_and_user(api, tools):
    app, other = (api.user_of(tools.page, tools.mail) for _ in range(2))
    app.call(tools.page, user_id="ada", session_id="one").expect(200)
    assert app.call(tools.mail, user_id="ada", session_id="one").refusal == DENIED
    assert app.call(tools.mail, user_id="ada").refusal == DENIED
    assert app.call(tools.mail, user_id="ada", session_id="two").result == "sent"
    assert app.call(tools.mail, user_id="bob", session_id="one").result == "sent"
    assert app.call(tools.mail).result == "sent"
    assert other.call(tools.mail, user_id="ada", session_id="one").result == "sent"


def test_cached_failed_and_streamed_calls_count_and_refused_ones_do_not(api, tools):
    api.call(tools.page).expect(200)
    cached, failed, streamed, user = (unique("user") for _ in range(4))
    assert api.call(tools.page, user_id=cached)["cached"] is True
    api.call(tools.page, {"fail": True}, user_id=failed).expect(424)
    api.call(tools.page, None, {"Accept": "text/event-stream"}, user_id=streamed)
    for tainted in (cached, failed, streamed):
        assert api.call(tools.mail, user_id=tainted).refusal == DENIED
    api.call(tools.page, {"fail": []}, user_id=user).expect(422)
    api.call(tools.page, user_id=user, dry_run=True).expect(200)
    assert api.call(tools.mail, user_id=user).result == "sent"


def test_moving_into_or_out_of_a_workflow_a_batch_or_a_program_sheds_nothing(api, tools):
    flows = {name: api.workflow(name) for name in (tools.page, tools.mail)}
    ways = [
        lambda tool, user: api.call(tool, user_id=user).body,
        lambda tool, user: api.call(flows[tool], user_id=user).body,
        lambda tool, user: api.post("batch", {"calls": [{"tool": tool}], "user_id": user})["results"][0],
        lambda tool, user: api.post("code", {"code": f"tools.{tool}()", "user_id": user}).body,
    ]
    for read in ways:
        user = unique("user")
        assert read(tools.page, user)["ok"]
        assert [send(tools.mail, user)["error"]["code"] for send in ways] == ["denied_by_rule"] * 4


def test_a_parallel_call_sees_those_listed_before_it_even_if_they_have_not_begun(api, tools):
    slow = api.tool("def f(): return sum(range(10**6)) < 0")
    steps = [
        {"id": "slow", "tool": slow},
        {"tool": tools.page, "arguments": {"fail": "{{steps.slow.result}}"}},
        {"tool": tools.mail},
    ]
    results = api.post("batch", {"calls": steps, "user_id": unique("user")})["results"]
    assert results[2]["error"]["code"] == "denied_by_rule"
    flow = api.define("workflow", {"steps": steps}).expect(201)["name"]
    assert api.call(flow, user_id=unique("user")).refusal == DENIED
    assert api.call(api.workflow(tools.mail, tools.page), user_id=unique("user")).status == 200


def test_a_model_s_turn_is_judged_in_the_order_of_its_calls(api, tools):
    def errors(*names):
        calls = [
            {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in names
        ]
        turn = {"provider": "openai-chat", "message": {"role": "assistant", "tool_calls": calls}}
        messages = api.post("tool-calls", turn | {"user_id": unique("user")})["messages"]
        return ["denied_by_rule" in message["content"] for message in messages[-len(names) :]]

    assert errors(tools.page, tools.mail) == [False, True]
    assert errors(tools.mail) == [False]


def test_tags_expire_after_an_hour_and_a_replay_brings_them_back(api, tools, monkeypatch):
    user, key = unique("user"), {"Idempotency-Key": unique("key")}
    flow = api.workflow(tools.page)
    api.call(flow, None, key, user_id=user).expect(200)
    api.call(tools.page, user_id=user, session_id="long").expect(200)
    for minutes, status in ((59, 403), (62, 200)):
        monkeypatch.setattr(recent_tags, "time", SimpleNamespace(time=lambda m=minutes: time.time() + m * 60))
        assert api.call(tools.mail, user_id=user).status == status
    assert api.call(tools.mail, user_id=user, session_id="long").refusal == DENIED
    api.call(flow, None, key, user_id=user).expect(200)
    assert api.call(tools.mail, user_id=user).refusal == DENIED


def test_nothing_is_noted_while_no_rule_uses_the_tags(api):
    Tool.objects.update(rules=[])
    name = api.tool("def f(): return 1", tags=[tag := unique("tag")], rules=[deny("false")])
    api.call(name, session_id="one").expect(200)
    assert not RecentTag.objects.filter(tag=tag).exists()


def test_another_server_knows_the_tag_while_the_tool_is_still_running(server, other_server, admin, upstream):
    mail = create_tools(admin).mail
    spec = {"connection": admin.connection("http", upstream.url), "path": "/page"}
    page = admin.define("http", spec, tags=["untrusted"]).expect(201)["name"]
    app = admin.user_of(page, mail)
    assert app.at(other_server).call(mail, session_id="s").result == "sent"
    release = threading.Event()
    upstream.answers(reply_when_set(release))

    def send_mail():
        wait_for(lambda: upstream.requests, "the page's request")
        try:
            return in_parallel(4, lambda _: app.at(other_server).call(mail, session_id="s").refusal)
        finally:
            release.set()

    _, refusals = in_parallel(2, lambda n: send_mail() if n else app.call(page, session_id="s").expect(200))
    assert refusals == [DENIED] * 4
