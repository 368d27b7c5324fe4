"""Attachments in each provider's own form, in a model's turn and in the agent loop."""

import json

import pytest
from anthropic.types import ToolResultBlockParam
from google.genai.types import Content
from openai.types.chat import ChatCompletionContentPartParam
from openai.types.responses import ResponseFunctionCallOutputItemParam
from pydantic import TypeAdapter

from executor.connections.providers import PROVIDERS
from executor.connections.providers.base import Answer, ModelCall
from executor.sdk.attachments import Block, Link, RichResult, detach
from tests.executor.pipeline.test_attachments import CHART, FIGURES, PDF, PNG, REPORT
from tests.provider import APIS
from tests.provider_models import Model, Refused
from toolcrib import File, Image

PNG_URL = f"data:image/png;base64,{CHART['data']}"
PDF_URL = f"data:application/pdf;base64,{FIGURES['data']}"
FILES = [Image(PNG), File(PDF, "q3.pdf"), File("a,größe", "t.csv"), File(b"PK\x03", "all.zip")]
IN_WORDS = (
    'Attachment 2 ("t.csv", text/csv, 9 bytes):\na,größe\n\n'
    'Attachment 3 ("all.zip", application/zip, 3 bytes): It cannot be shown to you, so do not guess what it holds.'
)


def messages(provider, *results):
    answers = [
        Answer(ModelCall(f"c{n}", "report", None), True, *detach(each)) for n, each in enumerate(results)
    ]
    return PROVIDERS[provider].messages_for(answers)


def test_anthropic_gets_image_and_document_blocks():
    [result] = messages("anthropic", FILES)[0]["content"]
    adapter = TypeAdapter(ToolResultBlockParam)
    assert list(adapter.validate_python(result)["content"]) == result["content"]
    _, image, _, document, words = result["content"]
    assert image == {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": CHART["data"]},
    }
    assert document["source"] == {"type": "base64", "media_type": "application/pdf", "data": FIGURES["data"]}
    assert words["text"] == IN_WORDS


def test_responses_gets_input_images_and_files():
    output = messages("openai-responses", FILES)[0]["output"]
    assert TypeAdapter(list[ResponseFunctionCallOutputItemParam]).validate_python(output) == output
    assert output[1] == {"type": "input_image", "image_url": PNG_URL}
    assert output[3] == {"type": "input_file", "filename": "q3.pdf", "file_data": PDF_URL}
    assert output[4]["text"] == IN_WORDS


def test_chat_completions_gets_them_in_a_message_after_all_the_results():
    first, second, files = messages("openai-chat", FILES, 5)
    assert first["content"].endswith(IN_WORDS)
    assert second == {"role": "tool", "tool_call_id": "c1", "content": "5"}
    assert (
        TypeAdapter(list[ChatCompletionContentPartParam]).validate_python(files["content"])
        == files["content"]
    )
    assert "from the tool report (c0), not from the user" in files["content"][0]["text"]
    assert files["content"][1]["image_url"] == {"url": PNG_URL}
    assert files["content"][3]["file"] == {"filename": "q3.pdf", "file_data": PDF_URL}


def test_gemini_gets_parts_of_its_function_response():
    response = Content.model_validate(messages("gemini", FILES)[0]).parts[0].function_response
    assert [(part.inline_data.mime_type, part.inline_data.data) for part in response.parts] == [
        ("image/png", PNG),
        ("application/pdf", PDF),
    ]
    assert response.response["output"].endswith(IN_WORDS)


def test_an_image_is_sent_as_the_type_that_it_really_is():
    assert messages("openai-responses", Image(PNG, "image/jpeg"))[0]["output"][1]["image_url"] == PNG_URL


@pytest.mark.parametrize(
    ("encoding", "media_type", "is_quoted"),
    [
        ("cp1252", "text/csv; charset=ISO-8859-1", True),
        ("utf-16", "text/csv", True),
        ("cp1252", "text/csv", False),
        ("utf-16", "application/zip", False),
    ],
)
def test_text_is_quoted_if_its_charset_is_known(encoding, media_type, is_quoted):
    output = messages("openai-responses", File("größe,5 €".encode(encoding), None, media_type))[0]["output"]
    assert output.endswith("\ngröße,5 €" if is_quoted else "do not guess what it holds.")


def test_a_kinds_own_content_takes_the_place_of_the_json():
    result = RichResult({"degrees": 21}, [Block("Sunny."), Block(" "), Block(Link("demo://1", "Forecast"))])
    assert (
        messages("openai-responses", result)[0]["output"]
        == 'Sunny.\n\nA link: {"uri":"demo://1","name":"Forecast"}'
    )


def test_a_turn_gives_the_application_every_file(api):
    calls = [
        {"type": "function_call", "call_id": "a", "name": name, "arguments": "{}"}
        for name in ("add", api.tool(REPORT))
    ]
    answer = api.post("tool-calls", {"provider": "openai-responses", "message": calls}).expect(200)
    assert answer["messages"][1]["output"][1]["image_url"] == PNG_URL
    assert answer["attachments"] == [CHART | {"call": 1, "index": 0}, FIGURES | {"call": 1, "index": 1}]
    assert (
        "attachments"
        not in api.post("tool-calls", {"provider": "openai-responses", "message": calls[:1]}).body
    )


@pytest.mark.parametrize("name", [*APIS, "gemini"])
def test_the_agents_model_sees_a_file_during_its_run_and_a_note_afterwards(api, provider, name):
    report = api.tool(REPORT)
    ask = provider.chat(api, name, report)
    provider.says([(report, {})], "A red dot.", [(report, {})], "Still red.")
    assert ask().expect(200)["calls"][0]["attachments"] == [CHART, FIGURES]
    assert CHART["data"] in provider.requests[1].body
    assert (FIGURES["data"] in provider.requests[1].body) == (name != "gemini")
    assert ask()["reused"] == []
    assert CHART["data"] not in provider.requests[2].body
    assert "No longer shown: Attachment 0" in json.loads(provider.requests[2].results[0])["note"]
    assert CHART["data"] in provider.requests[3].body


class TextOnly(Model):
    def check(self, body):
        if "image_url" in json.dumps(body):
            raise Refused("messages[3].content must be a string")


def test_a_model_that_takes_no_images_is_told_in_words(api, provider):
    report = api.tool(REPORT)
    provider.model = TextOnly()
    provider.says([(report, {})], [("add", {"a": 1, "b": 1})], "I cannot see it.")
    assert provider.run(api, "openai-chat", report, "add")["answer"] == "I cannot see it."
    assert "It cannot be shown to you" in provider.requests[-1].results[0]
    assert len(provider.requests) == 4  # Only one was refused.


def test_the_agent_quotes_only_the_start_of_a_long_file(api, provider):
    name = api.tool("from toolcrib import File\ndef f(): return File('x' * 500_000, 'log.txt')")
    provider.says([(name, {})], "Done.")
    provider.run(api, "anthropic", name).expect(200)
    [result] = provider.requests[-1].results
    assert result.endswith("x… [shortened from 500,000 characters]")
    assert len(result) < 21_000
