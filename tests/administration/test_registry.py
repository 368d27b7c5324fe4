"""Versions, drafts, publishing, rollback, archiving and the change log."""

from concurrent.futures import ThreadPoolExecutor

from tests.client import python_tool, unique


def returning(value, **fields):
    return python_tool(f"def run(): return {value!r}", **fields)


def states(api, name):
    return {version["version"]: version["state"] for version in api.rows(f"tools/{name}/versions")}


def test_a_changed_definition_makes_a_version_and_a_changed_policy_does_not(admin):
    name = unique("tool")
    assert admin.put(f"tools/{name}", returning(1)).expect(201)["version"] == 1
    assert admin.put(f"tools/{name}", returning(1, rate_limit="9/hour")).expect(200)["version"] == 1
    replaced = admin.put(f"tools/{name}", returning(2))
    assert replaced["version"] == 2
    assert replaced["rate_limit"] == "9/hour"
    assert admin.patch(f"tools/{name}", {"rate_limit": None, "tags": ["a"]})["version"] == 2
    assert admin.get(f"tools/{name}", version=1)["spec"] == returning(1)["spec"]
    assert admin.call(name).result == 2
    assert admin.call(name, version=1).result == 1


def test_what_get_returns_can_be_sent_back(admin):
    name = admin.tool('def f(a: int): "Old."')
    tool = admin.get(f"tools/{name}").body
    assert admin.put(f"tools/{name}", tool)["revision"] == tool["revision"]
    tool["spec"]["code"] = 'def f(b: str): "New."'
    edited = admin.put(f"tools/{name}", tool)
    assert edited["description"] == "New."
    assert list(edited["parameters"]["properties"]) == ["b"]
    assert admin.put(f"tools/{name}", edited.body | {"description": "Mine."})["derived"] == [
        "parameters",
        "effect",
    ]


def test_a_draft_is_not_callable_and_leaves_the_policy_alone(admin):
    name = unique("tool")
    assert admin.put(f"tools/{name}", returning(1), draft="true").expect(201)["state"] == "draft"
    assert admin.call(name).refusal == (404, "unknown_tool")
    assert admin.post(f"tools/{name}/publish")["version"] == 1

    draft = admin.put(f"tools/{name}", returning(2, enabled=False), draft="true")
    assert draft["version"] == 2
    assert draft["enabled"] is True
    assert len(draft["warnings"]) == 1
    assert admin.call(name).result == 1
    assert admin.call(name, version=2).refusal == (404, "not_found")
    assert admin.post(f"tools/{name}/test", {"arguments": {}})["result"] == 2
    admin.post(f"tools/{name}/publish").expect(200)
    assert admin.call(name).result == 2


def test_a_rollback_withdraws_the_version_that_was_live(admin):
    name = unique("tool")
    for value in (1, 2, 3):
        admin.put(f"tools/{name}", returning(value, tags=[f"t{value}"]))
    rolled = admin.post(f"tools/{name}/rollback")
    assert rolled["version"] == 2
    assert rolled["tags"] == ["t3"]
    assert admin.call(name).result == 2
    assert states(admin, name) == {3: "withdrawn", 2: "published", 1: "superseded"}
    assert admin.call(name, version=3).refusal == (404, "not_found")
    assert admin.post(f"tools/{name}/withdraw", {"version": 2}).refusal == (409, "conflict")
    admin.post(f"tools/{name}/withdraw", {"version": 1}).expect(200)
    assert admin.call(name, version=1).refusal == (404, "not_found")
    assert admin.post(f"tools/{name}/rollback").refusal == (409, "conflict")
    assert admin.post(f"tools/{name}/publish", {"version": 9}).refusal == (404, "not_found")
    admin.post(f"tools/{name}/publish", {"version": 3}).expect(200)
    assert admin.call(name).result == 3


def test_a_version_from_before_a_bind_cannot_be_pinned(admin):
    code = "def f(customer: str): return customer"
    name = admin.tool(code)
    admin.tool(code, name, bind={"customer": "user_id"})
    assert admin.call(name, {"customer": "bob"}, version=1).refusal == (404, "not_found")


def test_archiving_keeps_versions_and_records(admin):
    name = admin.tool("def f(): return 1")
    call = admin.call(name)
    admin.delete(f"tools/{name}").expect(204)
    assert admin.call(name).refusal == (404, "unknown_tool")
    assert admin.get(f"tools/{name}").refusal == (404, "unknown_tool")
    assert not admin.rows("tools", q=name, managed="true")
    assert [tool["name"] for tool in admin.rows("tools", q=name, archived="true")] == [name]
    assert admin.record(call)["result"] == 1
    admin.put(f"tools/{name}", returning(2), draft="true").expect(200)
    assert admin.call(name).refusal == (404, "unknown_tool")
    assert admin.post(f"tools/{name}/publish")["version"] == 2


def test_if_match_guards_against_lost_edits(admin):
    name = admin.tool("def f(): return 0")
    guard = {"If-Match": admin.get(f"tools/{name}").headers["ETag"]}
    with ThreadPoolExecutor(4) as threads:
        answers = list(
            threads.map(lambda n: admin.put(f"tools/{name}", returning(n), headers=guard), range(4))
        )
    assert sorted(answer.status for answer in answers) == [200, 412, 412, 412]
    assert admin.delete(f"tools/{name}", headers=guard).refusal == (412, "stale_edit")


def test_parallel_saves_each_get_a_version(admin):
    name = unique("tool")
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda n: admin.put(f"tools/{name}", returning(n)), range(6)))
    assert sorted(answer["version"] for answer in answers) == [1, 2, 3, 4, 5, 6]


def test_every_mistake_is_reported_at_once(admin):
    document = python_tool(
        "import os\ndef f():\n    return open('x')",
        timout_seconds=1,
        rate_limit="5/fortnight",
        roles=["nobody-has-this"],
        returns={"type": "thing"},
        cache={"ttl_seconds": 5},
        effect="write",
    )
    answer = admin.put("tools/mistaken", document)
    assert answer.refusal == (422, "invalid_definition")
    assert {(detail["field"], detail.get("line")) for detail in answer.error["details"]} == {
        *[("spec.code", 1), ("spec.code", 3), ("timout_seconds", None), ("rate_limit", None)],
        *[("roles", None), ("returns.type", None), ("cache", None)],
    }
    assert "Did you mean timeout_seconds?" in answer.error["message"]
    assert admin.get("tools/mistaken").status == 404


def test_definitions_that_cannot_work(api):
    code = "def f(a=1, who: Context = None): return a"
    for fields, path in [
        ({"requires_auth": False}, "rate_limit"),
        ({"bind": {"b": "user_id"}}, "bind.b"),
        ({"cache": {"ttl_seconds": 5, "scope": "shared"}}, "cache.scope"),
        ({"parameters": {"type": "array"}}, "parameters.type"),
        ({"returns": {"$ref": "https://schemas.invalid/a.json"}}, "returns"),
        ({"returns": {"items": {"$id": "a", "$schema": "https://schemas.invalid/meta"}}}, "returns"),
        ({"returns": {"pattern": "("}}, "returns.pattern"),
        ({"tests": [{"result": 1, "error": "x"}]}, "tests[0]"),
    ]:
        assert api.save(code, **fields).paths == [path]
    for name in ("1st", "a.b", "x" * 65, "caf%C3%A9", "a%00"):
        assert api.save(code, name).paths == ["name"]
    assert api.put("tools/a", python_tool(code, name="b")).paths == ["name"]
    assert api.put("tools/a", [1]).refusal == (422, "invalid_definition")
    assert api.put("tools/a", content="{").refusal == (400, "bad_json")


def test_saved_tests_run_on_request(api):
    tests = [
        {"arguments": {"n": 1}, "result": 1.0},
        {"error": "invalid_input"},
        {"arguments": {"n": 1}, "result": True},
    ]
    draft = api.put(
        f"tools/{unique('tool')}", python_tool("def f(n: int): return n", tests=tests), draft=True
    )
    report = api.post(f"tools/{draft['name']}/test")
    assert report["ok"] is False
    assert [result["passed"] for result in report["results"]] == [True, True, False]


def test_listing_filters_and_pages(admin):
    tag = unique("tag")
    names = sorted(admin.tool('def f(): "Feeds 100% of the alpacas."', tags=[tag]) for _ in range(3))
    first = admin.get("tools", tag=tag, limit=2)
    second = admin.get(first["next"])
    assert [tool["name"] for tool in first["results"] + second["results"]] == names
    assert second["next"] is None
    assert len(admin.rows("tools", tag=tag, q="ALPACAS 100%")) == 3
    assert admin.rows("tools", tag=tag[:-1] + "%") == []
    assert admin.rows("tools", tag=tag, q="llamas") == []
    for query in ({"limit": 0}, {"cursor": "x"}, {"q": "\0"}, {"managed": "maybe"}):
        assert admin.get("tools", **query).refusal == (422, "invalid_input")


def test_the_change_log_has_actor_before_and_after(admin):
    name = admin.tool("def run(): return 1")
    admin.put(f"tools/{name}", returning(2))
    admin.put(f"tools/{name}", returning(2))
    admin.patch(f"tools/{name}", {"enabled": False})
    admin.post(f"tools/{name}/rollback")
    admin.delete(f"tools/{name}")
    changes = admin.rows("changes", subject=name)[::-1]
    assert [change["action"] for change in changes] == ["create", "update", "policy", "rollback", "archive"]
    assert {change["actor"] for change in changes} == {"admin"}
    assert changes[0]["before"] is None
    assert [changes[1][side]["spec"]["code"][-1] for side in ("before", "after")] == ["1", "2"]
    assert [changes[2][side]["enabled"] for side in ("before", "after")] == [True, False]
