"""A saved test is part of its definition, so a secret in it is masked in the change log and warned of in an export."""

import pytest

from tests.browsing import PageClient

CODE = "def f(pin: Annotated[str, {'writeOnly': True}]): return 1"


def with_secret_argument(api):
    return api.tool(CODE, tests=[{"arguments": {"pin": "hunter2"}}])


def with_secret_input(api):
    spec = {"steps": [{"tool": api.tool(CODE), "arguments": {"pin": "{{input.pw}}"}}]}
    tests = [{"arguments": {"pw": "hunter2"}}]
    return api.define("workflow", spec, effect="read", tests=tests).expect(201)["name"]


def with_secret_result(api):
    returns = {"properties": {"pin": {"writeOnly": True}}}
    tests = [{"result": {"pin": "hunter2"}}]
    return api.tool("def f(): return {'pin': 'hunter' + '2'}", returns=returns, tests=tests)


@pytest.mark.parametrize("publish", [with_secret_argument, with_secret_input, with_secret_result])
def test_a_secret_in_a_saved_test_is_not_logged_and_its_export_warns(api, publish):
    name = publish(api)
    assert "hunter2" not in api.get("changes", subject=name).text
    exported = api.get("export")
    assert name in exported.headers["Toolcrib-Warning"]
    # These are exported only when there are some, and other files leave some on the shared server.
    in_use = {section for section in ("environments", "toolsets", "webhooks") if api.rows(section)}
    assert exported.body.keys() == {"roles", "connections", "tools"} | in_use
    assert "hunter2" in exported.text  # Otherwise applying the file would change the tool.


def test_a_test_that_was_made_from_a_masked_record_needs_no_warning(api):
    name = api.tool(CODE, tests=[{"arguments": {"pin": "[masked]"}}])
    assert name not in api.get("export").headers.get("Toolcrib-Warning", "")


def test_the_export_command_and_the_page_warn(api, default_server):
    name = with_secret_argument(api)
    for arguments in ([], ["--url", api.url]):
        exported = default_server.site.command("export", *arguments, api_key=api.key)
        assert exported.stderr.startswith(f"warning: The saved tests of {name} hold secret values")
        assert "warning" not in exported.stdout
    assert f"The saved tests of {name} hold" in PageClient(default_server, "admin").get("/definitions").text
