"""Replaying rules over recorded calls."""

from tests.executor.rules.policies import ask, deny


def replay(reader, name, *rules):
    return reader.post(f"tools/{name}/rules/replay", {"rules": rules})


def test_it_counts_the_calls_that_reached_the_rules_and_links_each_match(api):
    name = api.tool("def f(n: int = 50): return n")
    ids = [api.call(name, arguments)["call_id"] for arguments in ({"n": 1}, {}, {"n": 500}, {"n": 0})]
    api.call(name, {"n": "many"}).expect(422)
    api.call(name, {"n": 500}, dry_run=True).expect(200)
    report = replay(api, name, ask("arguments.n > 10"), deny("arguments.n > 100"), ask("1 / arguments.n > 5"))
    assert report["summary"].startswith(
        "Would have denied 1 of the last 4 calls, and asked for approval of 1."
    )
    assert [(each["call_id"], each["verdict"], each["rules"]) for each in report["matches"]] == [
        (ids[3], "refused", [3]),
        (ids[2], "denied", [2]),
        (ids[1], "needs_approval", [1]),
    ]
    assert api.get(f"tools/{name}")["rules"] == []
    assert replay(api, name, deny("arguments.m > 1")).paths == ["rules[0].when"]


def test_it_does_not_guess_at_values_that_the_log_lacks(api):
    properties = {"pin": {"type": "string", "writeOnly": True}, "n": {"type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": ["pin", "n"]}
    name = api.tool("def f(pin: str, n: int): return 1", parameters=parameters)
    api.call(name, {"pin": "secret-pin", "n": 5}).expect(200)
    api.patch(f"tools/{name}", {"store_values": False}).expect(200)
    api.call(name, {"pin": "secret-pin", "n": 5}).expect(200)
    cases = {'arguments.pin != "secret-pin"': (0, 2), "arguments.n > 1": (1, 1), 'caller == "admin"': (2, 0)}
    for when, (denied, unknown) in cases.items():
        report = replay(api, name, deny(when))
        assert report["denied"] == denied, when
        assert report["unknown"] == unknown, when


def test_it_rebuilds_recent_tags_and_shows_only_calls_that_the_reader_may_read(api):
    team = api.role("set_policy")
    page = api.tool("def f(): return 1", tags=["untrusted"])
    mail = api.tool("def f(): return 1", owner=team)
    app = api.user_of(page, mail)
    app.call(mail, session_id="one").expect(200)
    app.call(page, session_id="one").expect(200)
    app.call(mail, session_id="two").expect(200)
    after = app.call(mail, session_id="one").expect(200)
    rule = deny('"untrusted" in recent_tags')
    assert [each["call_id"] for each in replay(api, mail, rule)["matches"]] == [after["call_id"]]
    assert replay(app, mail, rule).status == 403
    assert replay(api.caller(team), mail, rule)["calls"] == 0
    api.put(f"roles/{team}", {"permissions": ["set_policy", "read_audit"]}).expect(200)
    assert replay(api.caller(team), mail, rule)["unknown"] == 3
