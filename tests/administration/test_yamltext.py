"""Reading YAML 1.2 as people and programs write it."""

import contextlib
import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from administration.import_export import yamltext
from executor.core.errors import Failure
from tests.executor.schemas.test_properties import JSON


def load(text, encoding="utf-8"):
    [document] = yamltext.load_all(text.encode(encoding), "a.yaml")
    return document


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[&a 1, *a, &a 2, *a]", [1, 1, 2, 2]),
        ("[&a [&a 1], *a]", [[1], 1]),
        ("a: &x {b: 1, c: 2}\nd: {<<: *x, c: 3}", {"a": {"b": 1, "c": 2}, "d": {"b": 1, "c": 3}}),
        ("&k a: 1\nb: {*k : 2}", {"a": 1, "b": {"a": 2}}),
        ("200: a\n1.10: b\nnull: c\n'<<': d", {"200": "a", "1.10": "b", "null": "c", "<<": "d"}),
        ("[no, on, 12:30, 2030-01-02, 1_000, =]", ["no", "on", "12:30", "2030-01-02", "1_000", "="]),
        ("[1e3, -.5, +7, ~, TRUE, '1']", [1000.0, -0.5, 7, None, True, "1"]),
        ("[!!str 1, !!float '2', ! 3, !!timestamp 2030-01-02]", ["1", 2.0, "3", "2030-01-02"]),
        ("%YAML 1.2\n---\na: 1\n...\n", {"a": 1}),
        ("a: |\n  \tindented\n  text\n", {"a": "\tindented\ntext\n"}),
        ("a:\t1\t# A tab separates too.", {"a": 1}),
        ('a: "\\ud83d\\ude00 \\/"', {"a": "😀 /"}),
        ('a: "it\x92s"', {"a": "it\x92s"}),
        ("\ufeffa: |\r\n  b\r\n  c\r\n", {"a": "b\nc\n"}),
    ],
)
def test_what_is_legal_is_read(text, value):
    assert json.dumps(load(text)) == json.dumps(value)


def test_utf_16():
    assert load("a: Größe", "utf-16") == {"a": "Größe"}


def test_an_alias_is_a_copy():
    first, second = load("[&a [1], *a]")
    assert first is not second


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: *c", r"line 2: \*c must come after"),
        ("&a [*a]", r"\*a must come after the whole value"),
        ("a: &a 1\n---\nb: *a", r"line 3: \*a must come after"),
        ("a: 1\na: 2", "line 2: the key a appears twice"),
        ("a: {{b}}", "a key must be text"),
        ("<<: 5", "<< must be followed by a mapping"),
        ("a:\n\tb: 1", "line 2: found character '.*t'"),
        ("a: \0", "control character"),
        ("a:\xa0b\nc: 1", "Line 1 has a no-break space"),
        pytest.param("[" * 100_000, "nests or repeats", id="deep"),
        pytest.param(f"- &a {'[' * 150}{']' * 150}\n- {'[' * 150}*a{']' * 150}", "nests", id="deep alias"),
        pytest.param(
            "- &a [1]\n"
            + "".join(
                f"- &{new} [{f'*{old}, ' * 20}]\n" for old, new in zip("abcdefg", "bcdefgh", strict=True)
            ),
            "nests or repeats",
            id="aliases of aliases",
        ),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(Failure, match=words):
        load(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1,\n}', "comma"),
        ("// Tools.\n{}", "no comments"),
        ("```json\n{}", "found '`'"),
        ("\n", "empty"),
    ],
)
def test_a_mistake_in_json_is_named(text, words):
    with pytest.raises(Failure, match=words):
        yamltext.load_all(text.encode(), "a.json")


@given(JSON)
def test_json_is_yaml(value):
    assert json.dumps(load(json.dumps(value))) == json.dumps(value)


@given(st.lists(st.sampled_from([*"[]{},:-?|>'\"#\n\t a1", "&a ", "*a ", "<<: ", "!!int ", "---\n", ": "])))
def test_any_text_is_read_as_json_values_or_refused(pieces):
    with contextlib.suppress(Failure):
        documents = yamltext.load_all("".join(pieces).encode(), "a.yaml")
        assert json.loads(json.dumps(documents)) == documents


@given(st.text(st.sampled_from(" \t\r\n\"'\\#:-|aé\0\x85\u2028\ufeff😀"), max_size=12))
def test_text_is_written_line_by_line_and_read_back_the_same(text):
    written = yamltext.dump({"tools": [{"code": text}]})
    assert yamltext.load_all(written.encode(), "f.yaml") == [{"tools": [{"code": text}]}]
    assert written.count("\n") >= text.rstrip("\n").count("\n") + 2


@given(st.text(st.sampled_from(" \t\na#"), max_size=8))
@example("\ta\nb")
def test_libyaml_reads_what_is_written(text):
    assert yaml.load(yamltext.dump({"code": text}), yaml.CSafeLoader) == {"code": text}
