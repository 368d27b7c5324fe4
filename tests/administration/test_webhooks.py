"""Managing webhooks: over the API, in files and on their pages."""

import json
from pathlib import Path

import pytest

from administration.import_export.files import bundle_of
from tests.browsing import PageClient
from tests.client import unique
from tests.upstream import reply
from tests.webhooks import SECRET

SLACK_PATH = "/services/T0/B0/a-slack-token"


def test_secrets_are_in_no_reply_page_log_or_table(in_process_server, api, hooks):
    hook = hooks(api, format="slack", path=SLACK_PATH)
    hook.receiver.answers(reply(404, lambda request: request.target))
    shown = api.get(hook.path).body
    assert shown["url"] == f"{hook.receiver.url}/***"
    assert shown["secret"] == "***"
    api.put(hook.path, shown | {"format": "json"}).expect(200)
    seen = [api.post(f"{hook.path}/test").body, hook.deliveries, api.rows("webhooks"), api.get("export").body]
    seen += [api.rows("changes", subject=hook.name), in_process_server.sql("SELECT * FROM registry_webhook")]
    pages = PageClient(in_process_server, "admin")
    seen += [pages.get(path).text for path in ("/webhooks", f"/{hook.path}")]
    assert "a-slack-token" not in json.dumps(seen)
    assert SECRET[6:] not in json.dumps(seen)
    assert hook.receiver.requests[0].path == SLACK_PATH
    assert hook.messages[0]["type"] == "webhook.test"


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"url": "***"}, "url"),
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"url": "http://ann:pw@127.0.0.1/"}, "url"),
        ({"url": "http://127.0.0.1/?a b"}, "url"),
        ({"url": "http://[/"}, "url"),
        ({"secret": None}, "secret"),
        ({"secret": "short"}, "secret"),
        ({"secret": "${A_VARIABLE_THAT_WAS_NOT_FILLED}"}, "secret"),
        ({"secret": "whsec_this is not base64!"}, "secret"),
        ({"events": ["tool.exploded"]}, "events[0]"),
        ({"secret": "half of a pair, \ud83d"}, "secret"),
        ({"format": "xml"}, "format"),
        ({"owner": "nobody"}, "owner"),
    ],
)
def test_a_mistake_is_named(api, upstream, fields, path):
    refused = api.put(f"webhooks/{unique('webhook')}", {"url": upstream.url, "secret": SECRET} | fields)
    assert refused.refusal == (422, "invalid_definition")
    assert refused.paths == [path]


def test_a_team_manages_only_its_own_webhooks(api, hooks):
    team = api.role("manage_webhooks")
    member, outsider = api.caller(team), api.caller(api.role("read_audit", scope="all"))
    everyones, own = hooks(api), hooks(member, allow_private=False)
    assert [(row["name"], row["owner"]) for row in member.rows("webhooks")] == [(own.name, team)]
    assert outsider.get("webhooks").status == 403
    assert member.get(f"{everyones.path}/deliveries").status == 404
    assert member.post(f"{everyones.path}/test").status == 404
    assert member.delete(everyones.path).status == 404
    assert member.put(everyones.path, own.document).status == 403
    assert member.put(own.path, {"owner": None}).status == 403
    assert member.put(own.path, {"allow_private": True}).status == 403
    assert member.put(own.path, {"events": ["verification.failed"]}).paths == ["events"]
    assert api.delete(f"roles/{team}").status == 409

    assert everyones.deliveries
    api.put(everyones.path, everyones.document | {"owner": team}).expect(200)
    assert member.rows(f"{everyones.path}/deliveries") == []
    assert member.put(everyones.path, everyones.document | {"url": own.receiver.url}).status == 403


def test_an_export_has_variables_and_applies_back(api, hooks):
    assert "webhooks" not in api.get("export").body
    hook = hooks(api, "tool.failing", format="slack", path=SLACK_PATH)
    [entry] = api.get("export")["webhooks"]
    prefix = hook.name.upper()
    assert entry["url"] == f"${{{prefix}_WEBHOOK_URL}}"
    assert entry["secret"] == f"${{{prefix}_WEBHOOK_SECRET}}"
    assert api.post("apply", {"webhooks": [entry]})["changes"] == []

    copy = entry | {"name": unique("copy"), "url": "${SLACK}"}
    refused = api.post("apply", {"webhooks": [copy]})
    assert "Set the environment variables in ${SLACK}" in refused.error["message"]
    variables = {"SLACK": hook.document["url"], f"{prefix}_WEBHOOK_SECRET": SECRET}
    bundle = bundle_of({Path("file"): json.dumps({"webhooks": [copy]}).encode()}, variables)
    applied = api.post("apply", bundle, prune="true")
    assert [change["action"] for change in applied["changes"]] == ["create", "delete"]
    assert "a-slack-token" not in json.dumps(applied.body)
    hook.path = f"webhooks/{copy['name']}"
    assert api.get("export")["webhooks"] == [copy]
    assert api.post(f"{hook.path}/test")["ok"]


def test_the_page_saves_tests_and_shows_attempts(in_process_server, api, hooks):
    hook = hooks(api, "tool.failing", path="/hook?token=t")
    hook.receiver.answers(reply(500), reply(204))
    pages, path = PageClient(in_process_server, "admin"), f"/{hook.path}"
    form = {"url": api.get(hook.path)["url"], "secret": "***", "events": "quota.spent", "allow_private": "on"}
    assert pages.send_form("POST", path, form).status_code == 302
    assert api.get(hook.path)["events"] == ["quota.spent"]
    pages.send_form("POST", path, {"test": ""})
    assert "The test message was not accepted: HTTP 500" in pages.read(path)
    pages.send_form("POST", path, {"test": ""})
    text = pages.read(path)
    assert "The test message was accepted." in text
    assert "Toolcrib has given up." in text
    assert hook.receiver.requests[1].target == "/hook?token=t"
    assert len(hook.messages) == 2
