"""A new kind of tool is one class and one line in the table. This file defines one, and uses it at every door."""

import string

import pytest
from django.core.management import call_command

from executor.core.errors import mistake
from executor.kinds import KINDS
from executor.kinds.base import Derived, Findings, Kind, closed_schema
from executor.kinds.editor import FormField, Starter
from tests.browsing import PageClient
from tests.client import unique


class LetterKind(Kind):
    title = "Form letter"
    spec_schema = closed_schema({"text": {"type": "string"}})
    form_fields = (FormField("spec.text", "Text of the letter", "prose"),)
    starter = Starter("welcome", {"name": "Ada"}, {"spec": {"text": "Welcome, $name."}})

    def check(self, submission):
        template = string.Template(submission.spec["text"])
        if not template.is_valid():
            return Findings([mistake("spec.text", "Write $$ for a dollar sign.")])
        parameters = closed_schema({name: {"type": "string"} for name in template.get_identifiers()})
        return Findings(derived=Derived(parameters=parameters, effect="read"))

    def run(self, job):
        return string.Template(job.version.definition.spec["text"]).substitute(job.arguments)


@pytest.fixture
def name(api, monkeypatch):
    """A free name for a tool, while the kind is in the table."""
    monkeypatch.setitem(KINDS, "letter", LetterKind())
    name = unique("letter")
    yield name
    api.delete(f"tools/{name}")


def test_a_tool_of_the_new_kind_is_saved_called_and_recorded(api, name):
    saved = api.define("letter", {"text": "Dear $who,"}, name).expect(201)
    assert saved["parameters"]["required"] == ["who"]
    answer = api.call(name, {"who": "Ada"})
    assert answer.result == "Dear Ada,"
    assert api.record(answer)["arguments"] == {"who": "Ada"}


def test_it_gets_the_checks_of_every_other_kind(api, name):
    api.define("letter", {"text": "Dear $who,"}, name, rate_limit="1/day").expect(201)
    assert api.caller().call(name, {"who": "Ada"}).refusal == (404, "unknown_tool")
    assert api.call(name, {}).paths == ["who"]
    assert api.call(name, {"who": "Ada"}).refusal == (429, "rate_limited")


@pytest.mark.parametrize("spec", [{"text": "That is 5$."}, {"text": 5}, {}])
def test_its_mistakes_are_reported(api, name, spec):
    answer = api.define("letter", spec, name)
    assert answer.refusal == (422, "invalid_definition")
    assert answer.paths == ["spec.text"]


def test_a_kind_that_declares_no_traits_gets_the_safe_ones(api, name):
    answer = api.define("letter", {"text": "Hello."}, name, description=None, effect="write", tests=[{}])
    assert answer.paths == ["description", "tests"]


def test_it_is_applied_from_a_file_and_exported(api, name, tmp_path):
    file = tmp_path / "tools.yaml"
    file.write_text(
        f"tools:\n- {{name: {name}, kind: letter, description: Greet., spec: {{text: Hi $who}}}}\n"
    )
    call_command("apply", str(file))
    assert api.call(name, {"who": "Ada"}).result == "Hi Ada"
    [exported] = [tool for tool in api.get("export")["tools"] if tool["name"] == name]
    assert exported["spec"] == {"text": "Hi $who"}


def test_the_openapi_document_describes_it(api, name):
    definition = api.get("/api/schema")["components"]["schemas"]["ToolDefinition"]["properties"]
    assert "letter" in definition["kind"]["enum"]
    assert LetterKind.spec_schema in definition["spec"]["anyOf"]


def test_the_editor_offers_it(in_process_server, name):
    client = PageClient(in_process_server, "admin")
    page = client.get("/new-tool?kind=letter").text
    assert "Form letter" in page
    assert "Text of the letter" in page
    assert "Welcome, $name." in page
