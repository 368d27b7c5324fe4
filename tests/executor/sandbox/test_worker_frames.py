"""Seeded fuzzing of what a server reads from a sandbox worker."""

import json
import struct
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.client import unique
from tests.executor.schemas.test_properties import JSON
from tests.servers import ROOT, Site

pytestmark = pytest.mark.slow

WITH_ROGUE_WORKERS = f"""
import sys; sys.path.append({str(ROOT)!r})
from executor.sandbox.launcher import Launcher
Launcher.__init__.__defaults__ = ("tests.rogue_worker",)
from toolcrib.cli import main; main()
"""
CODE = "def f(pieces: list[str]): pass"
TEXT = st.text() | st.sampled_from(
    ["\0", "\ud800", "x" * 5000, "ok", "running", "internal", "unauthenticated"]
)
VALUE = (
    JSON
    | TEXT
    | st.sampled_from([float("nan"), 10**400, {"\0": "\udfff"}, json.loads("[" * 200 + "]" * 200)])
)
KINDS = st.sampled_from(
    [
        "result",
        "raised",
        "crashed",
        "bad_argument",
        "not_json",
        "refused",
        "exhausted",
        "print",
        "chunk",
        "compiled",
    ]
)
MESSAGES = st.one_of(
    st.builds(
        lambda kind, rest: [kind, *rest], KINDS, st.lists(VALUE, max_size=2) | st.lists(TEXT, max_size=2)
    ),
    st.tuples(st.just("raised"), TEXT, TEXT, st.none() | st.booleans(), TEXT),
    st.tuples(st.just("refused"), st.lists(st.tuples(st.integers(), TEXT) | VALUE, max_size=2)),
    st.tuples(st.just("ask"), st.sampled_from(["session", "call", "sql", "http"]) | TEXT, VALUE),
    st.tuples(st.just("ask"), st.just("session"), st.fixed_dictionaries({"value": VALUE})),
    VALUE,
)
VALID_DESCRIPTION = {"description": "", "context_parameters": [], "options": {}, "line": 1, "streams": False}
VALID_DESCRIPTION["aliases"] = {}
VALID_DESCRIPTION["parameters"] = {"type": "object", "properties": {}, "additionalProperties": False}
FLAWS = st.one_of(
    st.dictionaries(st.sampled_from(list(VALID_DESCRIPTION)), VALUE, max_size=2),
    st.fixed_dictionaries({"options": st.dictionaries(st.sampled_from(["effect", "description"]), VALUE)}),
    st.dictionaries(st.sampled_from(["type", "properties", "required", "additionalProperties"]), VALUE).map(
        lambda odd: {"parameters": VALID_DESCRIPTION["parameters"] | odd}
    ),
)


def frame(message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack("!I", len(body)) + body


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("rogue"))
    site.launcher = [sys.executable, "-c", WITH_ROGUE_WORKERS]
    api = site.serve("--no-examples").admin
    api.tool(CODE, "rogue")
    yield api
    site.stop()


def call(api, pieces):
    """Has a worker send these bytes. Each call is for a new user, and so gets a new worker."""
    return api.call(
        "rogue", {"pieces": [piece.hex() for piece in pieces]}, user_id=unique("user"), session_id="s"
    )


@given(value=JSON, printed=st.lists(st.text("ab\n", min_size=1), max_size=3), size=st.integers(1, 40))
def test_frames_are_read_whole_however_they_are_cut(api, value, printed, size):
    stream = b"".join(map(frame, [*(["print", text] for text in printed), ["result", value]]))
    answer = call(api, [stream[start : start + size] for start in range(0, len(stream), size)])
    assert answer.result == value
    assert api.record(answer)["output"] == ("".join(printed) or None)


@given(pieces=st.lists((MESSAGES | st.binary()).map(frame) | st.binary(), max_size=3))
@example(pieces=[frame(b'["result",' + b"[" * 100_000 + b"]" * 100_000 + b"]")])
def test_malformed_frames_are_reported_as_the_tools_failure(api, pieces):
    answer = call(api, pieces).expect(200, 422, 424)
    outcome = api.record(answer)["outcome"]
    assert outcome == ("ok" if answer["ok"] else answer.error["code"])
    assert outcome != "running"


@given(message=FLAWS.map(lambda flaws: ["described", VALID_DESCRIPTION | flaws]) | MESSAGES)
def test_a_false_description_is_refused_or_harmless(api, message):
    saved = api.save(f"{CODE}\n#{frame(message).hex()}", "described").expect(200, 201, 422, 424)
    assert saved.status > 400 or api.get("tools", provider="openai-chat").status == 200
