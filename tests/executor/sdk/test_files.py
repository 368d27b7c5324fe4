"""Image and File, and how they are taken out of a result and put back."""

import dataclasses
import json
import random

import pytest
from pydantic import BaseModel

from executor.sdk.attachments import detach, pack, unpack
from executor.sdk.results import NotJSON, to_json
from toolcrib import File, Image


@pytest.mark.parametrize(
    ("file", "media_type"),
    [
        (File(b"x"), "application/octet-stream"),
        (File("x"), "text/plain"),
        (File("x", "A.CSV"), "text/csv"),
        (File(b"x", "a.csv", "text/tab-separated-values"), "text/tab-separated-values"),
        (Image(b"\xff\xd8\xff\xe0"), "image/jpeg"),
        (Image("<svg/>", "image/svg+xml"), "image/svg+xml"),
    ],
)
def test_a_media_type_that_is_left_out_follows_from_the_data_or_the_name(file, media_type):
    assert file.media_type == media_type


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: File(5), "bytes or text, not int"),
        (lambda: File(b"", "../a"), "without a folder"),
        (lambda: File(b"", "a\r\nb"), "without a folder"),
        (lambda: File(b"", "a", "text/plain\r\nX: y"), "must be a media type"),
        (lambda: Image(b"x", "png"), "must be a media type"),
        (lambda: Image(b"x"), "needs a media_type"),
        (lambda: Image("iVBORw0KGgo=", "image/png"), "decode it first"),
    ],
)
def test_a_mistake_is_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_file_survives_a_dataclass_and_a_pydantic_model():
    @dataclasses.dataclass
    class Plain:
        file: File

    class Model(BaseModel):
        file: File

    file = File(b"x", "a.bin")
    assert (
        to_json([Plain(file), dataclasses.asdict(Plain(file)), Model(file=file)], 5) == [{"file": file}] * 3
    )
    assert Model.model_validate_json('{"file": {"name": "a.bin", "data": "eA=="}}').file == file
    assert "text" in Model.model_json_schema()["properties"]["file"]["properties"]


def test_a_file_cannot_be_a_key():
    with pytest.raises(NotJSON, match="make that a value"):
        to_json({File(b"x"): 1}, 5)


def random_value(chance, depth):
    if depth and chance.random() < 0.7:
        items = [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
        return chance.choice([items, dict(zip(("attachment", "0", "a"), items, strict=False))])
    return chance.choice(
        [0, None, {"attachment": chance.randrange(3)}, File(chance.randbytes(chance.randrange(2)))]
    )


def test_any_value_comes_back_as_it_was_whatever_looks_like_an_attachment():
    chance = random.Random(1)
    for _ in range(500):
        value = random_value(chance, 4)
        assert unpack(json.loads(json.dumps(pack(value)))) == value


def test_equal_files_travel_once():
    result, attachments = detach([File(b"a"), File(b"b"), File(b"a")])
    assert result == [{"attachment": 0}, {"attachment": 1}, {"attachment": 0}]
    assert len(attachments.files) == 2


@pytest.mark.parametrize(
    "damage",
    [
        {"paths": [[5]]},
        {"paths": 5},
        {"paths": [[0], [0]]},
        {"attachments": []},
        {"attachments": [{"data": "*"}]},
        {"attachments": [{"data": "", "name": "a/b"}]},
        {"result": ["attachment"]},
    ],
)
def test_what_a_worker_packed_wrongly_is_refused(damage):
    with pytest.raises(ValueError, match=r"packed|base64|name"):
        unpack(pack([File(b"a")]) | damage)


@pytest.mark.parametrize("name", ["run.sh", "message.eml", "paper.tex"])
def test_a_script_a_mail_and_a_manuscript_are_text(name):
    assert File("größe", name).text == "größe"
