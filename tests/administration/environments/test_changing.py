"""Changing and deleting an environment that tools use, and keeping it in a definitions file."""

from types import SimpleNamespace

import pytest

from tests.client import unique
from tests.environments import build, publish_in, tool_in, wait_for_build


def code_for(package):
    return f"import {package}\ndef f(): return {package}.VERSION"


@pytest.fixture
def used(api, index):
    """An environment that was built with version 1.0 of a package. The index has since gained 2.0."""
    package = index.add_wheel(unique("demo").replace("_", ""))
    first = build(api, package)
    index.add_wheel(package, "2.0")
    name = first["name"]
    return SimpleNamespace(
        name=name,
        path=f"environments/{name}",
        package=package,
        first=first,
        publish=lambda **fields: publish_in(api, name, code_for(package), **fields),
    )


def exported(api, name):
    return next(entry for entry in api.get("export")["environments"] if entry["name"] == name)


def test_a_change_binds_the_next_call_and_its_cache(api, used):
    tool = used.publish(cache={"ttl_seconds": 600}, tests=[{}])
    assert api.call(tool).result == "1.0"
    repeated = api.call(tool)
    assert repeated["cached"]
    assert api.record(repeated)["build"] == used.first["build"]
    second = build(api, f"{used.package}>=2", name=used.name)
    answer = api.call(tool)
    assert answer.result == "2.0"
    assert api.record(answer)["build"] == second["build"]
    [change, *_] = api.rows("changes", subject=used.name)
    assert change["before"]["locked"] == [f"{used.package}==1.0"]
    assert change["after"]["locked"] == [f"{used.package}==2.0"]


def test_versions_stay_until_an_upgrade(api, index, used):
    tool = used.publish()
    edited = api.get(used.path).body | {"packages": [used.package, index.add_wheel("extra")]}
    api.put(used.path, edited).expect(200)
    assert wait_for_build(api, used.name)["locked"] == [f"{used.package}==1.0", "extra==1.0"]
    assert build(api, used.package, name=used.name)["build"] == used.first["build"]
    api.post(f"{used.path}/upgrade").expect(200)
    wait_for_build(api, used.name)
    assert api.call(tool).result == "2.0"


def test_a_failed_build_leaves_the_working_one(api, used):
    tool = used.publish()
    failed = build(api, used.package, "misspelt", name=used.name)
    assert failed["status"] == "failed"
    assert "misspelt was not found" in failed["error"]
    assert failed["build"] == used.first["build"]
    assert api.call(tool).result == "1.0"
    assert exported(api, used.name)["packages"] == [used.package]
    restored = api.put(used.path, {"packages": [used.package]})
    assert restored["status"] == "ready"
    assert restored["error"] is None


def test_a_failing_saved_test_keeps_the_working_build(api, used):
    tool = used.publish(tests=[{}, {"result": "1.0"}])
    failed = build(api, f"{used.package}>=2", name=used.name)
    assert failed["status"] == "failed"
    assert (
        f'Saved test 2 of {tool} fails with these packages. Expected "1.0", but got "2.0"' in failed["error"]
    )
    assert api.call(tool).result == "1.0"
    seen_by_another_team = api.caller(api.role("edit_tools")).get(used.path)
    assert f"Saved test 2 of {tool} fails" in seen_by_another_team["error"]
    assert "Expected" not in seen_by_another_team.text


def test_an_environment_that_only_a_canary_uses_is_in_use(api, used):
    tool = api.tool("def f(): return '1.0'", effect="read")
    canary = tool_in(used.name, code_for(used.package), effect="read", tests=[{"result": "1.0"}])
    api.put(f"tools/{tool}", canary, draft="true").expect(200)
    api.post(f"tools/{tool}/publish", {"canary": {"percent": 10}}).expect(200)
    assert api.delete(used.path).refusal == (409, "conflict")
    assert f"Saved test 1 of {tool} fails" in build(api, f"{used.package}>=2", name=used.name)["error"]


def test_a_package_that_a_tool_imports_cannot_be_dropped(api, index, used):
    tool = used.publish()
    failed = build(api, index.add_wheel("other"), name=used.name)
    assert f"The code of {tool} does not load" in failed["error"]
    assert api.call(tool).result == "1.0"


def test_an_environment_in_use_cannot_be_deleted(api, used):
    tool = used.publish()
    refused = api.delete(used.path)
    assert refused.refusal == (409, "conflict")
    assert tool in refused.error["message"]
    api.tool("def f(): return 0", tool)
    assert "1 earlier or archived version" in api.delete(used.path).expect(204).headers["Toolcrib-Warning"]
    assert "no environment named" in api.call(tool, version=1).error["message"]
    assert f"needs the environment {used.name}" in str(api.post(f"tools/{tool}/rollback")["warnings"])


def test_one_file_brings_a_role_an_environment_and_its_tool(api, index):
    package, role, name, tool = index.add_wheel(unique("demo")), unique("role"), unique("env"), unique("tool")
    bundle = {
        "roles": [{"name": role}],
        "environments": [{"name": name, "packages": [package], "owner": role}],
        "tools": [tool_in(name, code_for(package), name=tool, tests=[{"result": "1.0"}])],
    }
    assert len(api.post("apply", bundle, dry_run="true")["changes"]) == 3
    assert api.get(f"environments/{name}").status == 404
    api.post("apply", bundle).expect(200)
    assert api.call(tool).result == "1.0"
    index.is_down = True
    assert api.post("apply", bundle)["changes"] == []
    assert api.post("apply", {"environments": [exported(api, name)]})["changes"] == []


def test_an_applied_lock_is_built_exactly(api, used):
    copy = exported(api, used.name) | {"name": unique("environment")}
    api.post("apply", {"environments": [copy]}).expect(200)
    assert api.get(f"environments/{copy['name']}")["build"] == used.first["build"]


def test_a_file_whose_packages_were_edited_keeps_the_other_versions(api, index, used):
    entry = exported(api, used.name)
    entry |= {"name": unique("environment"), "packages": [used.package, index.add_wheel("extra")]}
    api.post("apply", {"environments": [entry]}).expect(200)
    assert exported(api, entry["name"])["locked"] == [f"{used.package}==1.0", "extra==1.0"]
    assert api.post("apply", {"environments": [entry]})["changes"] == []


def test_a_file_changes_packages_and_tests_together_or_not_at_all(api, used):
    tool = used.publish(tests=[{"result": "1.0"}])
    newer = {"environments": [{"name": used.name, "packages": [f"{used.package}>=2"]}]}
    refused = api.post("apply", newer)
    assert refused.paths == [f"environments.{used.name}"]
    assert f"Saved test 1 of {tool} fails" in refused.error["message"]
    broken = api.post("apply", {"environments": [{"name": used.name, "packages": ["misspelt"]}]})
    assert broken.paths == [f"environments.{used.name}.packages"]
    assert api.get(used.path).body == used.first
    mended = tool_in(used.name, code_for(used.package), name=tool, tests=[{"result": "2.0"}])
    api.post("apply", newer | {"tools": [mended]}).expect(200)
    assert api.call(tool).result == "2.0"


def test_pruning_deletes_an_environment_after_its_tools(api, used):
    team = api.role("manage_environments", "edit_tools")
    api.put(used.path, {"packages": [used.package], "owner": team}).expect(200)
    used.publish(owner=team)
    api.caller(team).post("apply", {"environments": [], "tools": []}, prune="true").expect(200)
    assert api.get(used.path).status == 404
