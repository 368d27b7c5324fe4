"""What paths and patterns take out of a value, in-process."""

import copy
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.redaction.chunks import ChunkBuffer, redact_chunks
from executor.redaction.redactor import REDACTED as R
from executor.redaction.redactor import Redactor, compiled
from executor.redaction.schemas import widened_schema
from gateway.mcp.schemas import output_schema
from registry.redaction import RedactionPolicy

BUILT_IN = ("email", "card", "iban")
CARD, IBAN = "4111111111111111", "DE89370400440532013000"


def redactor(*patterns, paths=()):
    return Redactor(compiled(RedactionPolicy(tuple(paths), patterns)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ann.o'neil+x@mail.example.co.uk.", f"Write to {R}."),
        ("'jörg@müller.de', <A@B.ORG>", f"'{R}', <{R}>"),
        ("?to=ann%40example.com&n=1", f"?to={R}&n=1"),
        ("a@b.com+c@d.com", R),
        ("4111 1111 1111 1111 123", f"{R} 123"),
        ("2024 3782-822463-10005", f"2024 {R}"),
        (f"card{CARD}, {CARD}.{CARD}", f"card{R}, {R}.{R}"),
        ("GB82 WEST 1234 5698 7654 32 to Ann", f"{R} to Ann"),
        (f"a\\n{IBAN.lower()}", f"a\\n{R}"),
    ],
)
def test_built_in_patterns_match(text, expected):
    assert redactor(*BUILT_IN).result(text) == expected


@pytest.mark.parametrize(
    "value",
    [
        *("@ann", "react@18.2.0", "a@b", "4111111111111112", f"{CARD}0000", "DE88370400440532013000"),
        *(f"9f86d081{CARD}ab", "4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1", '{ "spaced" : 1.50 }'),
        *(0.4111111111111111, 1700000000004, True, None),
    ],
)
def test_lookalikes_stay(value):
    assert redactor(*BUILT_IN).result(value) == value


@settings(max_examples=60)
@given(st.text("0123456789", min_size=14, max_size=17), st.integers(2, 6))
def test_exactly_one_check_digit_makes_a_card(digits, first):
    def passes_luhn(number):
        weighted = [int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(number))]
        return sum(each // 10 + each % 10 for each in weighted) % 10 == 0

    for number in (f"{first}{digits}{check}" for check in range(10)):
        found = redactor("card").result([number, int(number)])
        assert found == ([R, R] if passes_luhn(number) else [number, int(number)])


@given(st.text("0123456789", min_size=18, max_size=18), st.integers(1, 96))
def test_only_the_right_check_digits_make_an_iban(account, error):
    check = 98 - int(f"{account}131400") % 97
    assert redactor("iban").result(f"DE{check:02}{account}") == R
    assert redactor("iban").result(f"DE{(check + error) % 97:02}{account}") != R


def test_keys_numbers_and_json_inside_text():
    inner = '{"to": "ann\\u0040example.com", "ssn": 78, "card": 4111111111111111}'
    value = {"a@x.com": 1, "b@x.com": 2, R: 3, "card": float(CARD), "body": inner}
    found = redactor(*BUILT_IN, paths=["body.ssn"]).result(value)
    assert json.loads(found.pop("body")) == {"to": R, "ssn": R, "card": R}
    assert found == {f"{R} (2)": 1, f"{R} (3)": 2, R: 3, "card": R}
    assert (
        redactor(paths=["ssn"]).result("Found {'ssn': '078-05', 'n': 1}") == f"Found {{'ssn': '{R}', 'n': 1}}"
    )


@pytest.mark.parametrize(
    ("path", "gone"),
    [
        *((path, [1, 3]) for path in ("rows.a", "rows.*.a", "rows[*].a", "$.rows[].a")),
        ("rows.1.a", [3]),
        ("rows[0]", [1, 2]),
        ("rows.*.*", [1, 2, 3]),
        ("**.a", [1, 3, 4, 5]),
        ("a", [4]),
        ("user.a", [5]),
        ("b", []),
    ],
)
def test_paths(path, gone):
    found = redactor(paths=[path]).result({"rows": [{"a": 1, "b": 2}, {"a": 3}], "a": 4, "user.a": 5})
    assert [number for number in range(1, 6) if str(number) not in json.dumps(found)] == gone


def test_a_message_that_was_cut_keeps_no_beginning_of_a_match():
    assert redactor("email").message("No user ann.lee@exam…") == f"No user {R}…"
    assert redactor("card").message("Declined 4111 1111 1111 11…") == f"Declined {R}…"


@pytest.mark.parametrize("unit", ["a", "a@", "a.", "@a.", "1", "DE89 ", "[", "%40"])
def test_long_hostile_texts_end(unit):
    """A quadratic search would take hours on these."""
    assert redactor(*BUILT_IN, "(a+)+!").result(unit * 100_000 + " a@b.com").endswith(f" {R}")


def test_searches_that_each_read_to_the_end_give_up_the_rest():
    assert redactor("a.*z|a").result("a " * 200_000 + "end").endswith(R)
    assert redactor("a").result("a " * 20_000 + "end").endswith(f"{R} end")


SENSITIVE = [
    "ann.lee@example.com",
    "4111 1111 1111 1111",
    CARD,
    "GB82 WEST 1234 5698 7654 32",
    IBAN,
    "078-05-1120",
]
PATTERNS = (*BUILT_IN, r"\d{3}-\d{2}-\d{4}")
names = st.sampled_from(["a", "b", "a.b", "0", *SENSITIVE[:2]])
values = st.recursive(
    st.sampled_from([None, True, 7, 1.5, int(CARD), "x", *SENSITIVE]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3) | inner.map(json.dumps)
    ),
    max_leaves=8,
)
path_lists = st.lists(
    st.lists(st.sampled_from(["a", "b", "0", "*", "**"]), min_size=1, max_size=3).map(".".join), max_size=2
)


@given(values, path_lists)
def test_nothing_sensitive_is_left_and_a_second_pass_changes_nothing(value, paths):
    original = copy.deepcopy(value)
    found = redactor(*PATTERNS, paths=paths).result(value)
    assert [text for text in SENSITIVE if text in json.dumps(found)] == []
    assert value == original
    assert redactor(*PATTERNS).result(found) == found


def exact_schema(value):
    if isinstance(value, dict):
        properties = {name: exact_schema(item) for name, item in value.items()}
        return {
            "type": "object",
            "properties": properties,
            "required": list(value),
            "additionalProperties": False,
        }
    if isinstance(value, list):
        return {"type": "array", "items": {"anyOf": [*map(exact_schema, value), False]}}
    types = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
    return {"type": types[type(value)], "const": value, "maxLength": len(str(value))}


@given(values, path_lists, st.booleans(), st.booleans())
def test_a_redacted_result_fits_the_widened_schema(value, paths, has_patterns, by_reference):
    policy = RedactionPolicy(tuple(paths), PATTERNS if has_patterns else ())
    schema = exact_schema(value)
    if by_reference:
        schema = {"$ref": "#/$defs/it", "$defs": {"it": schema}}
    validator = jsonschema.Draft202012Validator(output_schema(widened_schema(schema, policy)))
    validator.validate(value)
    validator.validate(Redactor(compiled(policy)).result(value))


@given(
    st.lists(st.sampled_from([*SENSITIVE, "plain words", "z" * 400]), min_size=1, max_size=6),
    st.sampled_from([" and ", ".\n", ", "]),
    st.lists(st.integers(1, 25), min_size=1, max_size=5),
    st.booleans(),
)
def test_a_match_is_found_wherever_the_chunks_are_cut(parts, separator, sizes, has_expression):
    patterns = PATTERNS if has_expression else BUILT_IN
    rest = text = separator.join(parts)
    chunks = []
    while rest:
        size = sizes[len(chunks) % len(sizes)]
        chunks, rest = [*chunks, rest[:size]], rest[size:]
    buffer = ChunkBuffer(redactor(*patterns))
    sent = [ready for chunk in chunks for ready in buffer.add(chunk)] + buffer.flush()
    assert len(sent) == len(chunks)
    assert sent == redact_chunks(redactor(*patterns), chunks)
    # The last letter of a domain stays if the address was complete without it, within one chunk.
    joined = "".join(sent).replace(f"{R}m", R).replace(R * 2, R)
    assert joined == redactor(*patterns).result(text)


def test_only_text_that_could_go_on_is_held_back():
    buffer = ChunkBuffer(redactor(*BUILT_IN))
    assert buffer.add("A line.\n") == ["A line.\n"]
    assert buffer.add("ann@example.com") == []
    assert buffer.add("done") == []
    assert buffer.add({"n": 1}) == [R, "done", {"n": 1}]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "ssn",
            '{"ssn": ["1]", "2"], "n": 1}\n{"ssn": {"a": [3]}}',
            f'{{"ssn": {R}, "n": 1}}\n{{"ssn": {R}}}',
        ),
        ("who.*", "Got {'who': {'name': 'Ann'}, 'n': 1}", f"Got {{'who': {R}, 'n': 1}}"),
        ("phones.0", 'Got "phones": ["555 0100", "555', f'Got "phones": {R}'),
        ("ssn", 'Got "ssn"  :\n  "078" too', f'Got "ssn"  :\n  "{R}" too'),
    ],
)
def test_a_path_in_text_that_only_quotes_json(path, text, expected):
    by_path = Redactor(compiled(RedactionPolicy(paths=(path,))))
    assert by_path.result(text) == expected
    assert by_path.result(expected) == expected
