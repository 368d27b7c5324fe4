"""Masking finds a secret however it is written, with work in proportion to its input."""

import html
import json
import random
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.core.deadline import Deadline
from executor.schemas.masking import MASK, Scrubber, mask
from executor.schemas.outline import Outline
from tests.work import counting_calls

OTHER_SECRETS = [f"other-{number}" for number in range(100)]
ENCODERS = [
    lambda character: character,
    lambda character: quote(character, safe=""),
    lambda character: quote(quote(character, safe="")).lower(),
    lambda character: json.dumps(character)[1:-1].replace("/", "\\/"),
    lambda character: f"&#{ord(character)};",
    lambda character: f"&#x{ord(character):04X};",
]


@pytest.mark.parametrize("shape", ["key{}", "key-{}/é", "a-beginning-that-they-all-share-{}"])
def test_work_grows_with_the_number_of_secrets_and_not_with_its_square(shape):
    def calls_for(count):
        secrets = [shape.format(1000 + number) for number in range(count)]
        with counting_calls() as work:
            scrubbed = Scrubber(secrets).value([f"got {secret}!" for secret in secrets])
        assert scrubbed == [f"got {MASK}!"] * count
        return work.calls

    assert calls_for(800) < 5 * calls_for(200)


@given(secret=st.text('xyZ7 /&"=é😀İ', min_size=4, max_size=40), is_one_of_many=st.booleans(), data=st.data())
def test_a_secret_is_found_whichever_of_its_characters_are_escaped(secret, is_one_of_many, data):
    secret = f"{secret}!"
    written = "".join(data.draw(st.sampled_from(ENCODERS))(character) for character in secret)
    scrubber = Scrubber([secret, *OTHER_SECRETS] if is_one_of_many else [secret])
    assert scrubber.text(f"%41\\n İ<{written}> &amp;") == f"%41\\n İ<{MASK}> &amp;"


@pytest.mark.parametrize("secret", ["50%41 off/now", "back\\/slash here", "a&amp;b c/d", "1+1 = 2/1"])
def test_a_secret_that_looks_escaped_is_found_when_it_is_escaped(secret):
    for written in (quote(secret, safe="&\\="), quote(quote(secret)), secret.replace(" ", "%20")):
        assert Scrubber([secret]).text(f"<{written}>") == f"<{MASK}>"


@pytest.mark.parametrize("others", [[], OTHER_SECRETS])
def test_secrets_that_overlap_or_are_cut_short_leave_nothing(others):
    long = "0123456789abcdefghijklmnopqrstuvwxyz" * 5
    scrubber = Scrubber(["wxyz", "yz0123", long, f"{long[:25]}ANOTHERENDING", *others])
    assert scrubber.text(f"<wxyz{long}>") == f"<{MASK}>"
    assert scrubber.text(f"<{long[:99]}…> <{long[:25]}ANOTHER…>") == f"<{MASK}…> <{MASK}…>"


@pytest.mark.parametrize("others", [[], OTHER_SECRETS])
@pytest.mark.parametrize("text", ["x" * 100_000, "%20" * 100, "a-secret " * 100], ids=len)
def test_a_deadline_interrupts_scrubbing(text, others):
    scrubber = Scrubber(["a-secret", *others])
    with pytest.raises(TimeoutError):
        scrubber.text(text, Deadline(0))
    with pytest.raises(TimeoutError):
        scrubber.value([1], Deadline(0))


def test_masking_by_a_recursive_schema_costs_the_same_for_paths_not_seen_before():
    outline = Outline.of({"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}, "pin": {"writeOnly": True}}})
    choices = random.Random(1)

    def calls_for_a_new_path():
        value = {"pin": "1234"}
        for _ in range(40):
            value = {choices.choice("ab"): value}
        with counting_calls() as work:
            masked = mask(value, outline, set(), checked=True)
        assert "1234" not in json.dumps(masked)
        return work.calls

    calls_for_a_new_path()
    assert calls_for_a_new_path() < 40 * 25


@pytest.mark.parametrize("secret", ["größe2024", 'one "two"\n<three>'])
def test_a_secret_is_found_as_upstreams_rewrite_it(secret):
    rewritten = [json.dumps(json.dumps(secret))[3:-3], html.escape(secret), " ".join(secret.split())]
    assert Scrubber([secret]).value([f"({text})" for text in rewritten]) == ["([masked])"] * 3
