"""Images and files in results: how they travel, and what the log keeps of them."""

import base64
import hashlib
import json

import pytest

from administration.publishing import saved_tests
from executor.core.config import config
from executor.kinds import KINDS
from executor.kinds.base import Derived, Findings, Kind, closed_schema
from executor.sdk.attachments import Block, Link, RichResult
from executor.sdk.files import File, Image
from registry.models import CallRecord
from tests.client import unique
from tests.gateway.test_mcp import rpc, session  # noqa: F401 (It is a fixture.)

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.7 \xff\x00 figures"
REPORT = f"""
from toolcrib import File, Image

def report():
    return {{"lookalike": {{"attachment": 0}}, "chart": Image({PNG!r}), "files": [File({PDF!r}, "q3.pdf")]}}
"""
RESULT = {"lookalike": {"attachment": 0}, "chart": {"attachment": 0}, "files": [{"attachment": 1}]}


def encoded(data):
    return base64.b64encode(data).decode()


CHART = {"name": None, "media_type": "image/png", "data": encoded(PNG)}
FIGURES = {"name": "q3.pdf", "media_type": "application/pdf", "data": encoded(PDF)}


def summary(data, name, media_type):
    return {
        "name": name,
        "media_type": media_type,
        "bytes": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }


@pytest.fixture
def report(api):
    return api.tool(REPORT, cache={"ttl_seconds": 60})


def test_files_travel_beside_the_result_also_from_the_cache(api, report):
    for is_cached in (False, True):
        answer = api.call(report)
        assert answer["cached"] is is_cached
        assert answer.result == RESULT
        assert answer["attachments"] == [CHART, FIGURES]


def test_a_reply_and_a_record_without_files_have_no_such_field(api):
    answer = api.run('def f(): return {"attachment": 0}')
    assert answer.result == {"attachment": 0}
    assert "attachments" not in answer.body
    assert "attachments" not in api.record(answer)


def test_the_log_keeps_a_summary_and_never_the_bytes(api, report):
    record = api.record(api.call(report))
    assert record["attachments"] == [
        summary(PNG, None, "image/png"),
        summary(PDF, "q3.pdf", "application/pdf"),
    ]
    assert encoded(PDF) not in json.dumps(record)


def test_a_replay_has_the_files(api, report):
    headers = {"Idempotency-Key": unique("key")}
    first, again = (api.call(report, headers=headers) for _ in range(2))
    assert again.headers["Idempotent-Replayed"] == "true"
    assert again.body == first.body
    assert len(rpc(api, "tools/call", {"name": report}, **headers)["result"]["content"]) == 3


def test_a_long_call_keeps_its_files_for_its_caller(api, report):
    assert api.wait_for_outcome(api.call_async(report))["reply"]["attachments"] == [CHART, FIGURES]


def test_chunks_are_numbered_as_in_the_final_reply(api):
    name = api.tool('from toolcrib import File\ndef f():\n  for text in "aba": yield [File(text, "a.txt")]')
    with api.stream(name) as (_, events):
        *chunks, (_, reply) = events
    assert reply["result"] == [[{"attachment": 0}], [{"attachment": 1}], [{"attachment": 0}]]
    assert [chunk["data"] for _, chunk in chunks] == reply["result"]
    assert [file["data"] for file in reply["attachments"]] == [encoded(b"a"), encoded(b"b")]


def test_stored_code_gets_another_tools_files_as_objects(api, report):
    code = f"""
from toolcrib import Context, File

def f(context: Context):
    found = context.call({report!r})
    return [File(found["files"][0].data[:4], "head"), found["lookalike"], found["chart"]]
"""
    api.call(report)  # The files then come from the cache.
    answer = api.call(api.define("python", {"code": code, "tools": [report]}, effect="write")["name"])
    assert answer.result == [{"attachment": 0}, {"attachment": 0}, {"attachment": 1}]
    assert [file["data"] for file in answer["attachments"]] == [encoded(b"%PDF"), CHART["data"]]
    assert encoded(PDF) not in json.dumps(api.record(answer))


def test_a_workflow_passes_on_only_the_files_in_its_output(api, report):
    output = {
        "file": "{{steps.a.result.files.0}}",
        "data": "{{steps.a.result.lookalike}}",
        "note": "See {{steps.a.result.files.0.name}}.",
    }
    answer = api.call(
        api.define("workflow", {"steps": [{"id": "a", "tool": report}], "output": output})["name"]
    )
    assert answer.result == {"file": {"attachment": 0}, "data": {"attachment": 0}, "note": "See q3.pdf."}
    assert answer["attachments"] == [FIGURES]


def test_a_file_cannot_stand_inside_text(api, report):
    spec = {"steps": [{"id": "a", "tool": report}], "output": "See {{steps.a.result.chart}}."}
    assert "cannot stand inside text" in api.call(api.define("workflow", spec)["name"]).error["message"]


def test_a_batch_hands_a_file_to_a_later_call_whose_record_has_only_its_summary(api, report):
    measure = api.tool("def f(file: dict): return len(file['data'])")
    calls = [
        {"id": "a", "tool": report},
        {"tool": measure, "arguments": {"file": "{{steps.a.result.files.0}}"}},
    ]
    first, second = api.post("batch", {"calls": calls}).expect(200)["results"]
    assert first["attachments"] == [CHART, FIGURES]
    assert second["result"] == len(FIGURES["data"])
    assert api.record(second)["arguments"] == {"file": summary(PDF, "q3.pdf", "application/pdf")}


def test_files_count_against_the_size_limit_in_base64(api):
    name = api.tool("from toolcrib import File\ndef f(size: int): return File(bytes(size), 'zeros')")
    fitting = config.max_result_bytes * 3 // 4 - 100
    assert len(base64.b64decode(api.call(name, {"size": fitting})["attachments"][0]["data"])) == fitting
    assert api.call(name, {"size": fitting + 100}).error["code"] == "resource_limit"


def test_a_result_holds_at_most_a_hundred_files(api):
    answer = api.run("from toolcrib import File\ndef f(): return [File(str(n)) for n in range(101)]")
    assert "at most 100 images and files" in answer.error["message"]


def test_a_file_that_holds_a_secret_argument_is_not_cached(api):
    code = """
from typing import Annotated
from toolcrib import File

def f(token: Annotated[str, {"writeOnly": True}]): return File(f"token={token}", f"{token}.txt")
"""
    name = api.tool(code, cache={"ttl_seconds": 60})
    api.call(name, {"token": "hunter2-hunter2"})
    answer = api.call(name, {"token": "hunter2-hunter2"})
    assert answer["cached"] is False
    assert api.record(answer)["attachments"][0]["name"] == "[masked].txt"


def test_an_mcp_client_gets_image_audio_and_resource_blocks(api, session):  # noqa: F811
    name = api.tool(
        f"from toolcrib import File, Image\ndef f(): return [Image({PNG!r}), File(b'RIFF', None, 'audio/wav'), "
        f"File({PDF!r}, 'q 3.pdf'), File('größe', 'a.csv')]"
    )
    result = session(api, lambda client: client.call_tool(name))
    text, image, audio, pdf, table = result.content
    assert json.loads(text.text) == [{"attachment": index} for index in range(4)]
    assert [block.type for block in result.content] == ["text", "image", "audio", "resource", "resource"]
    assert image.mime_type == "image/png"
    assert image.data == CHART["data"]
    assert audio.mime_type == "audio/wav"
    assert str(pdf.resource.uri).endswith("/attachments/2/q%203.pdf")
    assert pdf.resource.blob == FIGURES["data"]
    assert table.resource.text == "größe"


def test_over_mcp_a_lone_image_is_its_block_alone(api):
    name = api.tool(f"from toolcrib import Image\ndef f(): return Image({PNG!r})")
    result = rpc(api, "tools/call", {"name": name})["result"]
    assert result["content"] == [{"type": "image", "data": CHART["data"], "mimeType": "image/png"}]
    assert "structuredContent" not in result


def test_a_parameter_annotated_file_takes_text_base64_or_an_earlier_steps_file(api, report):
    code = (
        "from toolcrib import File\ndef f(file: File) -> File: return File(file.data[::-1], file.name, 'a/b')"
    )
    reverse = api.tool(code, returns={"type": "object", "required": ["attachment"]})
    assert api.call(reverse, {"file": {"text": "abc"}})["attachments"][0]["data"] == encoded(b"cba")
    assert api.call(reverse, {"file": FIGURES})["attachments"][0]["data"] == encoded(PDF[::-1])
    steps = [
        {"id": "a", "tool": report},
        {"tool": reverse, "arguments": {"file": "{{steps.a.result.files.0}}"}},
    ]
    [file] = api.call(api.define("workflow", {"steps": steps})["name"])["attachments"]
    assert file == {"name": "q3.pdf", "media_type": "a/b", "data": encoded(PDF[::-1])}
    assert (
        "use text in place of data" in api.call(reverse, {"file": {"data": "not base64!"}}).error["message"]
    )
    assert rpc(api, "tools/call", {"name": reverse, "arguments": {"file": FIGURES}})["result"][
        "structuredContent"
    ] == {"attachment": 0}


def test_a_saved_test_compares_the_attachments_fields_that_it_names(api):
    assert (
        api.save(REPORT, tests=[{"attachments": [{}, summary(PDF, "q3.pdf", "application/pdf")]}]).status
        == 201
    )
    refused = api.save(REPORT, tests=[{"attachments": [{}, {"bytes": 1}]}])
    assert 'Expected attachment 1 to be {"bytes":1}' in refused.error["message"]
    assert (
        "Expected 0 attachments, but got 2" in api.save(REPORT, tests=[{"attachments": []}]).error["message"]
    )


def test_a_saved_tests_replies_may_hold_files(api, report):
    spec = {"steps": [{"id": "a", "tool": report}], "output": "{{steps.a.result.0}}"}
    reply = {"result": [{"attachment": 0}], "attachments": [{"name": "a.txt", "text": "abc"}]}
    test = {"replies": [reply], "attachments": [summary(b"abc", "a.txt", "text/plain")]}
    assert api.define("workflow", spec, tests=[test]).status == 201


def test_a_recorded_call_with_files_becomes_a_test_that_passes(api, report):
    for name in (report, api.workflow(report)):
        test = saved_tests.test_from_record(CallRecord.objects.get(id=api.call(name)["call_id"]), {})
        assert [file["name"] for file in test["attachments"]] == [None, "q3.pdf"]
        definition = api.get(f"tools/{name}").body
        assert api.define(definition["kind"], definition["spec"], tests=[test]).status == 201


class RichKind(Kind):
    title = "Rich"
    spec_schema = closed_schema({})

    def check(self, submission):
        return Findings(derived=Derived(parameters=closed_schema({}), effect="read"))

    def run(self, job):
        content = [
            Block(Image(PNG), {"audience": ["user"]}),
            Block("Sunny."),
            Block(File(b"plain", None, "text/plain", uri="demo://blob/1", is_text=False)),
            Block(Link("demo://text/2", "Forecast", media_type="text/plain")),
            Block(File(b"RIFF", None, "audio/wav")),
        ]
        return RichResult({"degrees": 21}, content)


@pytest.fixture
def rich(api, monkeypatch):
    monkeypatch.setitem(KINDS, "rich", RichKind())
    name = api.define("rich", {}, cache={"ttl_seconds": 60}).expect(201)["name"]
    yield name
    api.delete(f"tools/{name}")


def test_a_kinds_own_content_reaches_mcp_in_order_also_from_the_cache_and_a_replay(api, rich):
    for key in (unique("key"), *[unique("key")] * 2):
        result = rpc(api, "tools/call", {"name": rich}, **{"Idempotency-Key": key})["result"]
        assert result["structuredContent"] == {"degrees": 21}
        assert result["content"] == [
            {
                "type": "image",
                "data": CHART["data"],
                "mimeType": "image/png",
                "annotations": {"audience": ["user"]},
            },
            {"type": "text", "text": "Sunny."},
            {
                "type": "resource",
                "resource": {"uri": "demo://blob/1", "mimeType": "text/plain", "blob": "cGxhaW4="},
            },
            {"type": "resource_link", "uri": "demo://text/2", "name": "Forecast", "mimeType": "text/plain"},
            {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
        ]


def test_the_oldest_mcp_revision_gets_only_the_blocks_that_it_knows(api, rich):
    content = rpc(api, "tools/call", {"name": rich}, revision="2024-11-05")["result"]["content"]
    assert [block["type"] for block in content] == ["image", "text", "resource", "text", "resource"]


def test_rest_and_the_record_list_a_kinds_own_content(api, rich):
    answer = api.call(rich)
    assert answer.result == {"degrees": 21}
    assert answer["content"][1:3] == [
        {"type": "text", "text": "Sunny."},
        {"type": "attachment", "attachment": 1},
    ]
    assert answer["attachments"][1]["uri"] == "demo://blob/1"
    assert api.record(answer)["content"] == answer["content"]
