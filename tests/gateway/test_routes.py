"""What holds on every route."""

import re

import jsonschema_rs
import pytest


@pytest.fixture
def openapi(api):
    return api.anonymous().get("/api/schema").expect(200).body


def test_health(admin):
    by_address = {"Host": "machine-7:8000"}
    assert admin.anonymous().get("/healthz", headers=by_address).body == {"ok": True}
    ready = admin.anonymous().get("/readyz", headers=by_address).expect(200)
    assert ready["ok"] is True
    assert set(ready["checks"].values()) == {True}


def test_errors_outside_any_view_have_the_usual_format(api):
    assert api.get("nowhere").refusal == (404, "not_found")
    assert "slash" in api.get("tools/").error["message"]
    for answer in (api.get("tools/add/invoke"), api.delete("calls")):
        assert answer.refusal == (405, "method_not_allowed")
        assert "Allow" in answer.headers
    assert api.get("tools", headers={"Accept": "text/html"}).status == 200


def test_a_foreign_host_name_is_refused(api):
    for answer in (
        api.get("tools", headers={"Host": "other.example"}),
        api.call("add", headers={"Host": "other.example"}),
    ):
        assert answer.status == 400
        assert "TOOLCRIB_ALLOWED_HOSTS" in answer.error["message"]


def test_every_operation_needs_a_key_and_survives_odd_names(admin, openapi):
    for path, operations in openapi["paths"].items():
        for method in operations:
            assert admin.anonymous().request(method, re.sub(r"{\w+}", "add", path)).status == 401, (
                method,
                path,
            )
            for name in ("%00", "%F0%9F%98%80%FF", "x" * 500) if "{" in path else ():
                answer = admin.request(method, re.sub(r"{\w+}", name, path), {})
                assert answer.status in ((204,) if "sessions" in path else (404, 422)), (
                    method,
                    path,
                    answer.text,
                )


def test_replies_fit_the_openapi_document(api, openapi):
    name = api.tool("def f(n: int): return n", roles=[api.role()])
    failed = api.call(name)
    samples = [
        ("post", "tools/{name}/invoke", api.call(name, {"n": "1"})),
        ("post", "tools/{name}/invoke", failed),
        ("post", "tools/{name}/test", api.post(f"tools/{name}/test")),
        ("put", "tools/{name}", api.save("def f(): pass")),
        ("get", "tools/{name}/versions", api.get(f"tools/{name}/versions")),
        ("get", "calls/{call_id}", api.get(f"calls/{failed['call_id']}")),
        ("post", "keys", api.post("keys", {"caller": api.caller().name})),
        *[("get", path, api.get(path)) for path in ("tools", "roles", "callers", "keys")],
        # Other tests log integers that are too long for Python's parser, so these read only this test's rows.
        ("get", "calls", api.get("calls", tool=name)),
        ("get", "changes", api.get("changes", limit=5)),
    ]
    for method, path, answer in samples:
        replies = openapi["paths"][f"/api/v1/{path}"][method]["responses"]
        schema = replies.get(str(answer.status), replies["default"])["content"]["application/json"]["schema"]
        jsonschema_rs.validate(schema | {"components": openapi["components"]}, answer.body)


def test_the_openapi_document_is_valid(new_site):
    checked = new_site.command("spectacular", "--validate", "--fail-on-warn", "--file", "/dev/null")
    assert checked.returncode == 0, checked.stderr


def test_odd_content_types_and_schema_dialects_cause_no_server_error(api):
    for content_type in ("application/json; a*=bogus''%41", "text/plain; charset=hex"):
        assert (
            api.post(
                "tools/add/invoke",
                {"arguments": {"a": 1, "b": 1}},
                headers={"Content-Type": content_type},
                x="y",
            ).result
            == 2
        )
    assert api.save("def f(): pass", parameters={"type": "object", "$schema": "http://[bad"}).paths == [
        "parameters"
    ]


def test_a_misspelt_query_parameter_changes_nothing(api):
    refused = api.post("apply", {"roles": [{"name": "never_made"}]}, dryrun="true")
    assert refused.paths == ["dryrun"]
    assert "dry_run and prune" in refused.error["message"]
    assert api.post("apply?dry_run", {"roles": [{"name": "never_made"}]}).paths == ["dry_run"]
    assert api.get("roles/never_made").status == 404
