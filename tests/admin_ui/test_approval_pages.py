"""What an approver is shown, and when a request is out of date."""

import pytest

from tests.browsing import PageClient, words_of
from tests.servers import PASSWORD

WIPE = 'def wipe(account: str, everything: bool = True):\n    """Erase an account."""\n    return "wiped"'


@pytest.fixture
def held(api):
    """A tool, its caller, and the id of that caller's pending request."""
    tool = api.tool(WIPE, requires_approval=True)
    app = api.user_of(tool)
    return tool, app, app.call(tool, {"account": "7"}).error["approval_id"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda api, tool, app: api.tool(WIPE + " ", tool),
            "It is for version 1, and version 2 is now published.",
        ),
        (lambda api, tool, app: api.delete(f"callers/{app.name}"), "has been disabled or deleted."),
        (lambda api, tool, app: api.patch(f"tools/{tool}", {"roles": []}), "can no longer call"),
        (
            lambda api, tool, app: api.patch(f"tools/{tool}", {"requires_approval": False}),
            "no longer needs approval.",
        ),
    ],
)
def test_a_request_that_can_never_run_is_out_of_date(in_process_server, api, held, change, reason):
    tool, app, approval = held
    assert api.get(f"approvals/{approval}")["out_of_date"] is None
    change(api, tool, app)
    assert reason in api.get(f"approvals/{approval}")["out_of_date"]
    assert api.get(f"approvals/{approval}")["status"] == "expired"
    assert approval not in [row["id"] for row in api.rows("approvals", status="pending")]
    assert api.post(f"approvals/{approval}/approve").refusal == (409, "conflict")
    page = PageClient(in_process_server, "admin").read(f"/approvals/{approval}")
    assert "out of date" in page
    assert reason in page


def test_a_request_is_current_again_once_the_cause_is_gone(api, held):
    tool, app, approval = held
    api.tool(WIPE + " ", tool)
    api.post(f"tools/{tool}/rollback", {}).expect(200)
    api.post(f"approvals/{approval}/approve").expect(200)
    assert app.call(tool, {"account": "7"}).result == "wiped"


def test_a_request_for_a_pinned_version_outlasts_a_new_one(api, held):
    tool, app, _ = held
    pinned = app.call(tool, {"account": "8"}, version=1)
    api.tool(WIPE + " ", tool)
    api.approve(pinned)
    assert app.call(tool, {"account": "8"}, version=1).result == "wiped"


def test_a_request_is_current_again_if_its_caller_pins_the_old_version(api, held):
    tool, app, approval = held
    api.tool(WIPE + " ", tool)
    pinned = app.call(tool, {"account": "7"}, version=1)
    assert pinned.error["approval_id"] == approval
    api.approve(pinned)
    assert app.call(tool, {"account": "7"}, version=1).result == "wiped"


def test_a_workflows_request_is_out_of_date_once_a_step_changes(api):
    step = api.tool("def f(): return 1", requires_approval=True)
    workflow = api.workflow(step)
    approval = api.user_of(workflow, step).call(workflow).error["approval_id"]
    api.tool("def f(): return 2", step)
    assert api.get(f"approvals/{approval}")["out_of_date"] == "The tools that it can call have changed."


def test_an_approver_sees_the_description_the_defaults_and_the_code(in_process_server, held):
    page = PageClient(in_process_server, "admin").read(f"/approvals/{held[2]}")
    assert "Erase an account." in page
    assert 'these defaults apply{ "everything": true }' in page
    assert 'return "wiped"' in page


def test_the_one_who_asked_does_not_see_the_code(in_process_server, api):
    role = api.role()
    tool = api.tool(WIPE, requires_approval=True, roles=[role])
    person = api.caller(role, password=PASSWORD)
    approval = person.call(tool, {"account": "7"}).error["approval_id"]
    assert "wiped" not in PageClient(in_process_server, person.name).read(f"/approvals/{approval}")


def test_an_approver_sees_code_that_was_never_saved(in_process_server, api):
    team = api.role("edit_tools")
    tool = api.tool(WIPE, requires_approval=True, owner=team)
    editor = PageClient(in_process_server, api.caller(team, password=PASSWORD).name)
    form = {"spec.code": "def f(): return 'not saved'", "run": "for-real"}
    assert "approval_required" in words_of(editor.send_form("POST", f"/tools/{tool}/run", form))
    [approval] = [row["id"] for row in api.rows("approvals", status="pending") if row["tool"] == tool]
    assert "return 'not saved'" in PageClient(in_process_server, "admin").read(f"/approvals/{approval}")


@pytest.mark.parametrize("permission", ["read_audit", "edit_tools", "approve"])
def test_nobody_is_told_that_no_call_waits_while_one_does(in_process_server, api, held, permission):
    role = api.role(permission)
    person = PageClient(in_process_server, api.caller(role, password=PASSWORD).name)
    for path in ("/", "/approvals"):
        assert "No call is waiting" not in person.read(path)
        assert "are not shown" in person.read(path)
    assert (
        f"Your role {role} has permissions only over the tools that it owns, and it owns none"
        in person.read("/")
    )


def test_an_approver_does_not_see_the_code_of_another_teams_step(in_process_server, api):
    team = api.role("approve")
    ours = api.tool("def f(): return 'our code'", requires_approval=True, owner=team)
    theirs = api.tool("def f(): return 'their code'")
    approval = api.call(api.workflow(ours, theirs, owner=team)).error["approval_id"]
    approver = PageClient(in_process_server, api.caller(team, password=PASSWORD).name)
    page = approver.read(f"/approvals/{approval}")
    assert "'our code'" in page
    assert "their code" not in page
    assert f"The definition of {theirs} belongs to another team" in page


def test_the_published_code_does_not_stand_in_for_unsaved_code_that_reaches_it(in_process_server, api):
    team = api.role("edit_tools")
    tool = api.tool(WIPE, requires_approval=True, owner=team, roles=[team])
    relay = api.workflow(tool, roles=[team])
    editor = PageClient(in_process_server, api.caller(team, password=PASSWORD).name)
    form = {"spec.code": "def f(): return 'not saved'", "spec.tools": relay, "run": "for-real"}
    assert "approval_required" in words_of(editor.send_form("POST", f"/tools/{tool}/run", form))
    [approval] = [row["id"] for row in api.rows("approvals", status="pending") if row["tool"] == tool]
    assert "return 'not saved'" in PageClient(in_process_server, "admin").read(f"/approvals/{approval}")
