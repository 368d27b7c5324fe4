"""Building an environment from an index, and what a build may not do."""

import dataclasses
import os
import sys
import time

import pytest

from administration import building
from executor.core.config import config
from executor.environments import build_job, installer, store
from tests.client import unique
from tests.environments import build, publish_in, ready_environment, tool_in, wait_for_build
from tests.waiting import wait_for


@pytest.fixture
def package(index):
    return index.add_wheel(unique("demo"))


def test_a_tool_imports_a_package_and_its_record_names_the_build(api, index, package):
    top = index.add_wheel(unique("top"), code=f"from {package} import VERSION as INNER", requires=[package])
    name = unique("environment")
    assert api.put(f"environments/{name}", {"packages": [top]}).expect(201)["status"] == "building"
    # Saving waits for the first build.
    tool = publish_in(api, name, f"import {top}\ndef f(): return {top}.INNER")
    document = api.get(f"environments/{name}").body
    assert document["locked"] == [f"{package.replace('_', '-')}==1.0", f"{top.replace('_', '-')}==1.0"]
    assert document["log"].endswith("Ready.")
    answer = api.call(tool)
    assert answer.result == "1.0"
    assert api.record(answer)["build"] == document["build"]
    assert "build" not in api.record(api.call("add", {"a": 1, "b": 2}))
    changes = api.rows("changes", subject_type="environment", subject=name)
    assert [(each["action"], each["actor"]) for each in changes] == [
        ("build", "system:environments"),
        ("create", "admin"),
    ]
    assert name in [each["name"] for each in api.rows("environments", limit=1000)]


def test_the_lock_covers_other_platforms_and_pythons(api, index):
    index.add_wheel("wide", requires=["formac; sys_platform == 'darwin'", "late; python_version >= '3.99'"])
    index.add_wheel(
        "wide",
        tag="cp313-cp313-macosx_11_0_arm64",
        requires=["formac; sys_platform == 'darwin'", "late; python_version >= '3.99'"],
    )
    index.add_wheel("formac")
    index.add_wheel("late")
    document = build(api, "wide")
    assert document["locked"] == [
        "formac==1.0; sys_platform == 'darwin'",
        "late==1.0; python_full_version >= '3.99'",
        "wide==1.0",
    ]
    assert len(document["hashes"]["wide==1.0"]) == 2
    assert not (store.folder_of(document["build"]) / "late").exists()


def test_a_package_that_needs_this_python_is_locked_from_it_on(api, index, monkeypatch):
    monkeypatch.setattr(installer, "OLDEST_PYTHON", "3.9")
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    document = build(api, index.add_wheel(unique("recent"), python=f">={own}"))
    assert document["status"] == "ready"
    assert f"Resolving for Python {own} and later." in document["log"]


def test_building_compiles_a_package_and_runs_nothing_of_it(api, index, tmp_path):
    mark = f"import os; os.mkdir({str(tmp_path / 'ran')!r})"
    files = {"hook.pth": mark, "sitecustomize.py": mark, "compileall.py": mark, "broken.py": "def ("}
    package = index.add_wheel(unique("demo"), code=mark, files=files)
    folder = store.folder_of(build(api, package)["build"])
    assert list((folder / package / "__pycache__").glob("__init__.*.pyc"))
    assert not (folder / "hook.pth").exists()
    assert not (tmp_path / "ran").exists()
    assert package not in sys.modules


def test_a_build_is_on_disk_before_it_gets_its_name(api, package, monkeypatch):
    synced, fsync = {}, os.fsync

    def note(descriptor):
        synced[os.fstat(descriptor).st_ino] = os.readlink(f"/proc/self/fd/{descriptor}")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    folder = store.folder_of(build(api, package)["build"])
    for path in (folder, *folder.rglob("*")):
        assert "/scratch-" in synced[path.stat().st_ino]


def test_a_lock_must_hold_what_its_packages_depend_on(api, index):
    index.add_wheel("base")
    index.add_wheel("optional", requires=["base>=2"])
    index.add_wheel("top_level", requires=["Base", "optional; extra == 'more'", "old; python_version < '3'"])

    def error_of(wanted, *names):
        hashes = {f"{name}==1.0": [index.sha256_of(f"{name}-1.0-py3-none-any.whl")] for name in names}
        return build(api, wanted, locked=list(hashes), hashes=hashes)["error"]

    assert "top-level needs Base. Leave out locked" in error_of("top_level", "top_level")
    assert error_of("top_level", "top_level", "base") is None
    assert "top-level needs optional." in error_of("top_level[more]", "top_level", "base")
    assert "optional needs base>=2." in error_of("top_level[more]", "top_level", "base", "optional")


def test_a_package_without_a_wheel_is_refused(api, index, tmp_path):
    source = index.add_source("onlysource", f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    document = build(api, index.add_wheel("needsit", requires=[source]))
    assert document["status"] == "failed"
    assert "onlysource" in document["error"]
    assert "wheel" in document["error"]
    hashes = {"onlysource==1.0": [index.sha256_of("onlysource-1.0.tar.gz")]}
    assert build(api, source, locked=["onlysource==1.0"], hashes=hashes)["status"] == "failed"
    assert not (tmp_path / "ran").exists()


def test_a_dependency_on_an_address_is_not_followed(api, index):
    index.add_wheel("elsewhere")
    address = index.url.replace("/simple", "/files/elsewhere-1.0-py3-none-any.whl")
    document = build(api, index.add_wheel("points", requires=[f"elsewhere @ {address}"]))
    assert document["status"] == "failed"
    assert "elsewhere" in document["error"]
    assert index.downloads_of("elsewhere") == []


def test_a_file_that_differs_from_the_lock_is_refused(api, index):
    index.add_wheel("swapped")
    hashes = {"swapped==1.0": [index.sha256_of("swapped-1.0-py3-none-any.whl")]}
    index.add_wheel("swapped", code="OTHER = 1")
    document = build(api, "swapped", locked=["swapped==1.0"], hashes=hashes)
    assert "Hash mismatch" in document["error"]


def test_the_credentials_of_an_index_reach_no_log(api, index, package, monkeypatch):
    index.credentials = "robot-7:s3cret-word"
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", f"//{index.credentials}@"))
    built = build(api, package)
    assert built["status"] == "ready"
    index.is_down = True
    failed = build(api, package)
    assert f"127.0.0.1:{index.server_port}" in failed["error"]
    for text in (str(built), str(failed), api.get("export").text, api.get("changes").text):
        assert "s3cret-word" not in text
        assert "robot-7" not in text


def test_uv_gets_none_of_toolcribs_variables(api, tmp_path, monkeypatch):
    printer = tmp_path / "uv"
    printer.write_text("#!/bin/sh\nenv\nexit 1\n")
    printer.chmod(0o700)
    monkeypatch.setattr("uv.find_uv_bin", lambda: str(printer))
    for name in ("TOOLCRIB_SECRET_KEY", "SHOP_TOKEN", "UV_INDEX_STRATEGY"):
        monkeypatch.setenv(name, "given")
    given = {line for line in build(api, "demo")["log"].splitlines() if line.endswith("=given")}
    assert given == {"UV_INDEX_STRATEGY=given"}


def test_uvs_own_file_can_name_the_index(api, index, package, tmp_path, monkeypatch):
    (tmp_path / "uv").mkdir()
    (tmp_path / "uv/uv.toml").write_text(
        f'[[index]]\nurl = "{index.url}"\ndefault = true\n[pip]\nemit-index-url = true'
    )
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))  # The user in the Docker image has none.
    assert build(api, package)["status"] == "ready"


def test_a_build_is_limited_in_size_and_time(api, index, package, monkeypatch):
    monkeypatch.setattr(build_job, "config", dataclasses.replace(config, max_build_mb=1, build_seconds=5))
    large = index.add_wheel(unique("large"), files={"data.bin": bytes(2**21)})
    assert "more than 1 MB (TOOLCRIB_MAX_BUILD_MB)" in build(api, large)["error"]
    monkeypatch.setattr(build_job, "config", dataclasses.replace(config, build_seconds=1))
    index.may_send_files.clear()
    assert "longer than 1 s (TOOLCRIB_BUILD_SECONDS)" in build(api, package)["error"]
    assert list(store.ROOT.glob("scratch-*")) == []


def test_the_log_is_live_and_a_newer_request_replaces_a_running_one(api, index, package):
    name = unique("environment")
    index.may_send_files.clear()
    api.put(f"environments/{name}", {"packages": [package]}).expect(201)
    wait_for(lambda: "Resolving" in api.get(f"environments/{name}")["log"], "the log")
    described = api.put(f"environments/{name}", {"packages": [package], "description": "New."})
    assert "Resolving" in described["log"]
    api.put(f"environments/{name}", {"packages": [index.add_wheel("later")]}).expect(200)
    index.may_send_files.set()
    assert wait_for_build(api, name)["locked"] == ["later==1.0"]
    assert len(api.rows("changes", subject=name, action="build")) == 1


def test_a_tool_needs_an_environment_with_a_working_build(api, index):
    failed = build(api, "missing")["name"]
    for name, words in ((failed, "could not be built"), ("nowhere\0", "no environment named")):
        refused = api.put(f"tools/{unique('tool')}", tool_in(name, "def f(): pass"))
        assert refused.paths == ["spec.environment"]
        assert words in refused.error["message"]
    index.add_wheel("missing")
    assert build(api, "missing", name=failed)["status"] == "ready"


def test_only_builds_that_have_long_been_unused_are_removed(api, index):
    name = unique("environment")
    old, recent, working = (
        store.folder_of(build(api, index.add_wheel(unique("demo")), name=name)["build"]) for _ in range(3)
    )
    long_ago = time.time() - store.KEEP_UNUSED_SECONDS - 1
    for folder in (old, working):
        os.utime(folder, (long_ago, long_ago))
    building.remove_unused_builds()
    assert [folder.exists() for folder in (old, recent, working)] == [False, True, True]


def test_who_may_manage_an_environment(api, package):
    team = api.role("manage_environments", "read_audit")
    member, other = api.caller(team), api.caller(api.role("manage_environments", "read_audit"))
    author = api.caller(api.role("edit_tools", "manage_connections", scope="all"))
    name = ready_environment(member, package)
    path = f"environments/{name}"
    assert author.get(path)["owner"] == team
    assert api.caller().get(path).status == 403
    assert api.caller().get("environments").status == 403
    for outsider in (other, author):
        assert outsider.put(path, {"packages": ["x"]}).status == 403
        assert outsider.post("apply", {"environments": [{"name": name, "packages": ["x"]}]}).status == 403
        assert outsider.post(f"{path}/upgrade").status == 403
        assert outsider.delete(path).status == 403
        assert "environments" not in outsider.get("export").body
    assert member.put(path, {"packages": [package], "owner": None}).status == 403
    assert len(member.rows("changes", subject=name)) == 2
    assert other.rows("changes", subject=name) == []
    assert name in api.delete(f"roles/{team}").error["message"]
    member.delete(path).expect(204)
