"""What is accepted as a package or a lock."""

import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.environments.build_job import BuildJob
from executor.environments.requirements import BadRequirement, make_lock, parse_requirement, read_lock
from tests.client import unique

HASH = "a" * 64
NOT_PACKAGES = [
    "demo @ http://127.0.0.1:1/demo-1.0-py3-none-any.whl",
    "git+http://127.0.0.1:1/demo",
    "./demo",
    ".",
    "/demo",
    "demo-1.0-py3-none-any.whl",
    "demo.tar.gz",
    "demo.ZIP[extra]",
    "-r other.txt",
    "-e demo",
    "--no-binary=demo",
    "demo --no-binary demo",
    "demo\nother",
    "demo===anything",
    "demo; os_name == '${HOME}'",
    "demo; os_name == 'a #b'",
    "demo; os_name == 'a --pre'",
    "demo other",
    "demo=1",
    "",
]


@pytest.mark.parametrize("text", NOT_PACKAGES)
def test_only_a_name_and_versions_are_accepted(api, index, text):
    name = unique("environment")
    refused = api.put(f"environments/{name}", {"packages": ["fine", text]})
    assert refused.refusal == (422, "invalid_definition")
    assert refused.paths == ["packages[1]"]
    in_lock = {"name": name, "packages": ["fine"], "locked": ["fine==1", text], "hashes": {"fine==1": [HASH]}}
    assert api.post("apply", {"environments": [in_lock]}).paths == [f"environments.{name}.locked[1]"]
    assert api.get(f"environments/{name}").status == 404
    assert index.requests == []


@pytest.mark.parametrize(
    "text", ["pandas", " Pandas >= 3, <4 ", "a.b-c_d[x,y]~=1.2", "a==1!2.*", 'a; python_version < "3.12"']
)
def test_ordinary_requirements_are_accepted(text):
    assert parse_requirement(text).url is None


@pytest.mark.parametrize(
    ("fields", "path", "words"),
    [
        ({"locked": ["demo>=1"]}, "locked[0]", "not one exact version"),
        ({"locked": ["demo==1.*"]}, "locked[0]", "not one exact version"),
        ({"locked": ["demo==1"]}, "hashes", "demo==1 needs the SHA-256"),
        ({"locked": ["demo==1"], "hashes": {"demo==1": [f"{HASH} --pre"]}}, "hashes", "64 hexadecimal"),
        ({"locked": ["other==1"], "hashes": {"other==1": [HASH]}}, "locked", "no version that fits demo"),
        ({"packages": []}, "packages", ""),
        ({"owner": "no-such-role"}, "owner", "no-such-role"),
        ({"owner": 1}, "owner", "Must be a string"),
    ],
)
def test_a_mistake_is_named(api, fields, path, words):
    refused = api.put(f"environments/{unique('environment')}", {"packages": ["demo"]} | fields)
    assert refused.paths == [path]
    assert words in refused.error["message"]


PIECES = [*"ab1.-_ ;'\"=<>[],@/#$\\\n\r\t\0{}:", "==", "os_name", "--", "a;os_name=='", "'"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_whatever_is_accepted_is_one_plain_line(text):
    with contextlib.suppress(BadRequirement):
        parse_requirement(text)
        assert not re.search(r"[\n\r\0#$@/\\]|(^|\s)-", text.strip())


def test_a_lock_has_one_id_however_it_is_spelled():
    other = "b" * 64
    written = make_lock(
        ['Z_z==2 ; os_name=="nt"', "a == 1"], {"a==1": [other, HASH], "z.z==2": [HASH], "left==3": [HASH]}
    )
    assert written.pins == ["a==1", "z-z==2; os_name == 'nt'"]
    assert read_lock(written.as_requirements()) == written
    assert make_lock(written.pins, written.hashes | {"a==1": [HASH]}).build_id != written.build_id


@pytest.mark.parametrize(
    "address",
    [
        "https://user:hidden@index.example/simple/",
        "https://hidden@index.example",
        "https://user:hid@den@index.example/simple",
        "https://index.example/hidden/simple/",
        "https://index.example/a.whl?token=hidden&b=(hidden)x",
    ],
)
def test_a_log_keeps_only_the_host_of_an_address(address):
    assert BuildJob().say(f"At `{address}`, and ({address}).") == (
        "At `https://index.example`, and (https://index.example)."
    )
