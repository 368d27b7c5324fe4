"""Real servers that share a database and not a disk, or that are stopped and restored."""

import shutil

import pytest

from administration.import_export import yamltext
from tests.client import in_parallel
from tests.environments import build, publish_in, ready_environment, tool_in, wait_for_build
from tests.waiting import wait_for

CODE = "import demo\ndef f(): return demo.VERSION"


@pytest.fixture(autouse=True)
def _demo(index):
    index.add_wheel("demo")


def test_other_machines_build_the_same_by_themselves_once(cluster, index, tmp_path):
    api = cluster.serve().admin
    document = build(api, "demo")
    tool = publish_in(api, document["name"], CODE)
    hasty = publish_in(api, document["name"], CODE, timeout_seconds=0.4, effect="write")
    index.add_wheel("demo", "2.0")
    index.requests.clear()
    index.may_send_files.clear()

    # These two share a disk that has never held the build.
    second = cluster.serve(data_dir=tmp_path / "second")
    cluster.worker(data_dir=tmp_path / "second")
    early = api.at(second).call(hasty)
    assert early.refusal == (503, "unavailable")
    assert early.error["retry"]
    assert "still installing" in early.error["message"]
    index.may_send_files.set()
    answers = in_parallel(4, lambda _: api.at(second).call(tool))
    assert [answer.result for answer in answers] == ["1.0"] * 4
    assert api.record(answers[0])["build"] == document["build"]
    assert api.wait_for_outcome(api.call_async(tool))["result"] == "1.0"
    assert len(index.downloads_of("demo")) == 1
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
    assert "1.0" in api.at(second).post("/mcp", request)["result"]["content"][0]["text"]

    build(api, "demo>=2", name=document["name"])
    assert api.at(second).call(tool).result == "2.0"
    assert cluster.command("audit", "verify").returncode == 0


def test_an_interrupted_build_is_taken_over_and_a_restart_needs_no_index(new_site, index):
    server = new_site.serve()
    index.may_send_files.clear()
    hashes = {"demo==1.0": [index.sha256_of("demo-1.0-py3-none-any.whl")]}
    server.admin.put("environments/data", {"packages": ["demo"], "locked": ["demo==1.0"], "hashes": hashes})
    wait_for(lambda: index.downloads_of("demo"), "the download")
    server.kill()
    index.may_send_files.set()
    new_site.sql("UPDATE registry_environment SET leased_until = 0")  # This spares the test the wait.
    server = new_site.serve()
    assert wait_for_build(server.admin, "data")["status"] == "ready"
    assert list(new_site.data.glob("environments/scratch-*")) == []
    answer = server.admin.call(publish_in(server.admin, "data", CODE, name="version"))

    index.may_send_files.clear()
    server.admin.put("environments/data", {"packages": ["demo", index.add_wheel("extra")]}).expect(200)
    wait_for(lambda: index.downloads_of("extra"), "the next download")
    server.stop()
    assert new_site.sql("SELECT status, leased_until FROM registry_environment") == [("building", 0)]

    index.is_down = True
    assert new_site.serve().admin.call("version").result == "1.0"
    new_site.sql(f"UPDATE registry_callrecord SET build = NULL WHERE id = '{answer['call_id']}'")
    assert new_site.command("audit", "verify").returncode == 1


def test_a_backup_and_an_export_each_bring_the_build_back(new_site, index, tmp_path):
    server = new_site.serve()
    publish_in(server.admin, ready_environment(server.admin, "demo", name="data"), CODE, name="version")
    new_site.command("backup", "backup")
    exported = server.admin.get("export").body
    tools = [tool for tool in exported["tools"] if tool["name"] == "version"]
    (tmp_path / "all.yaml").write_text(
        yamltext.dump({"environments": exported["environments"], "tools": tools})
    )
    index.add_wheel("demo", "2.0")

    def lose_the_environment():
        server.admin.post("apply", {"tools": [tool_in(None, "def f(): pass", name="version")]}).expect(200)
        server.admin.delete("environments/data").expect(204)
        shutil.rmtree(new_site.data / "environments")

    lose_the_environment()
    index.is_down = True
    assert new_site.command("restore", "backup").returncode == 0
    wait_for(lambda: "The environment data cannot be installed" in server.log, "the failure")
    assert "could not install" in server.admin.call("version").error["message"]
    index.is_down = False
    assert wait_for(lambda: server.admin.call("version").body.get("result"), "another try") == "1.0"

    lose_the_environment()
    applied = new_site.command("apply", tmp_path / "all.yaml")
    assert applied.returncode == 0, applied.stderr
    assert server.admin.call("version").result == "1.0"
