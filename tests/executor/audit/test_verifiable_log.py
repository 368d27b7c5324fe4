"""Sealing, verifying, pruning and exporting the audit log."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tests.waiting import wait_for

CALLS = "registry_callrecord"
COLUMNS = "at, actor, action, subject_type, subject, before, after, signature"


def verify(site, *options):
    done = site.command("audit", "verify", *options)
    return done.returncode, done.stdout + done.stderr


def wait_for_seals(site):
    sealed = "SELECT max(through) FROM registry_seal WHERE log = 'calls'"
    wait_for(lambda: site.sql(sealed) == site.sql(f"SELECT max(sequence) FROM {CALLS}"), "the seal", 10)


def test_verify_names_what_was_altered_removed_or_inserted(own_site):
    server = own_site.serve("--no-examples")
    name = server.admin.tool("def f(n: int): return n")
    ids = [server.admin.call(name, {"n": n})["call_id"] for n in range(6)]
    server.stop()  # Stopping seals the last records.
    assert own_site.sql("SELECT max(through) FROM registry_seal WHERE log = 'calls'") == [(6,)]
    assert verify(own_site)[0] == 0

    # `verify` reports the earliest finding, so each change is to an earlier record than the one before.
    own_site.sql(f"CREATE TABLE forged AS SELECT * FROM {CALLS} WHERE sequence = 6")
    own_site.sql("UPDATE forged SET sequence = 7, id = 'made-up'")
    for statement, finding in [
        (f"INSERT INTO {CALLS} SELECT * FROM forged", "Call made-up (record 7) was inserted"),
        (f"DELETE FROM {CALLS} WHERE sequence = 4", f"Call {ids[3]} (record 4) was removed."),
        (f"UPDATE {CALLS} SET result = '9' WHERE sequence = 2", f"Call {ids[1]} (record 2) was altered."),
        (
            f"INSERT INTO registry_change SELECT 99, {COLUMNS} FROM registry_change WHERE id = 2",
            "Change 99 was inserted",
        ),
        ("UPDATE registry_change SET actor = 'nobody' WHERE id = 1", "Change 1 was altered."),
    ]:
        own_site.sql(statement)
        status, text = verify(own_site)
        assert status == 1, text
        assert finding in text, text


def test_a_checkpoint_reveals_truncation_across_key_rotation_and_pruning(own_site):
    server = own_site.serve("--no-examples")
    name = server.admin.tool("def f(): return 1")
    for _ in range(3):
        middle = datetime.now(UTC).isoformat()
        server.admin.call(name).expect(200)
        wait_for_seals(own_site)
    server.stop()
    (own_site.folder / "kept").write_bytes(b"\xef\xbb\xbf" + verify(own_site)[1].encode() + b"\r\n")

    assert own_site.command("rotate_secret").returncode == 0
    assert own_site.command("audit", "prune", "--before", middle).stdout == "Removed 2 calls.\n"
    assert verify(own_site, "--checkpoint", "kept")[0] == 0

    own_site.sql(f"DELETE FROM {CALLS}")
    own_site.sql("DELETE FROM registry_seal WHERE log = 'calls'")
    assert verify(own_site)[0] == 0
    status, text = verify(own_site, "--checkpoint", "kept")
    assert status == 1
    assert "tail of the calls was cut" in text


def test_export(default_server, api):
    name = api.tool("def f(text: str): return text")
    ids = [api.call(name, {"text": text}, user_id="=1+1")["call_id"] for text in ("倉庫", "a,\n'b")]

    def export(*options):
        return default_server.site.command("audit", "export", *options).stdout

    assert [json.loads(line) for line in export("--tool", name).splitlines()] == api.rows("calls", tool=name)[
        ::-1
    ]
    rows = list(csv.DictReader(io.StringIO(export("--tool", name, "--format", "csv").removeprefix("\ufeff"))))
    assert [(row["id"], row["user_id"]) for row in rows] == [(each, "'=1+1") for each in ids]
    assert [json.loads(row["result"]) for row in rows] == ["倉庫", "a,\n'b"]
    assert name in export("--changes")


def test_unstored_values_reach_no_table(default_server, api):
    name = api.tool("def f(text: str, n: int = 1): print(text); return text * (1 // n)", store_values=False)
    answers = [
        api.call(name, {"text": "zebra", "n": n}, {"Idempotency-Key": str(n)}) for n in (1, 0, "zebra")
    ]
    assert [api.record(answer)["outcome"] for answer in answers] == ["ok", "tool_error", "invalid_input"]
    assert not [path for path in default_server.site.data_files() if b"zebra" in path.read_bytes()]


def test_subtle_tampering_is_found_and_blocks_pruning(new_site):
    server = new_site.serve("--no-examples")
    api = server.admin
    name = api.tool("import time\ndef f(seconds: int = 0): time.sleep(seconds)", effect="write")
    first = api.call(name)["call_id"]
    with ThreadPoolExecutor() as threads:
        threads.submit(api.call, name, {"seconds": 4})
        wait_for(
            lambda: new_site.sql("SELECT 1 FROM registry_seal WHERE log = 'calls' AND through = 2"),
            "the seal",
        )
        new_site.sql(f"DELETE FROM {CALLS} WHERE sequence = 2")
    server.stop()
    assert "Record 2 of the calls was removed while its call ran." in verify(new_site)[1]

    new_site.sql(f"CREATE TABLE kept AS SELECT * FROM {CALLS}")
    new_site.sql(f"UPDATE {CALLS} SET started_at = started_at || '+23:00'")
    assert f"Call {first} (record 1) was altered." in verify(new_site)[1]
    assert "would hide tampering" in new_site.command("audit", "prune", "--days", "0").stderr
    new_site.command("audit", "prune", "--days", "0", "--force")
    assert verify(new_site)[0] == 0
    new_site.sql(f"INSERT INTO {CALLS} SELECT * FROM kept")
    assert f"Call {first} (record 1) was inserted." in verify(new_site)[1]


def test_unstored_values_stay_out_of_workflows_and_conversations(default_server, api, provider):
    name = api.tool("def f(text: str): return text", store_values=False)
    flow = api.define("workflow", {"steps": [{"tool": name, "arguments": {"text": "{{input.text}}"}}]})[
        "name"
    ]
    provider.says([(name, {"text": "zebra"}), (flow, {"text": "zebra"})], "Done.")
    run = api.post("agent/runs", {"connection": provider.connect(api), "input": "Go."})
    assert [call["result"] for call in run["calls"]] == ["zebra"] * 2
    assert not [path for path in default_server.site.data_files() if b"zebra" in path.read_bytes()]
