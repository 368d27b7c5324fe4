"""A kind of connection needs only its class and its line in the table."""

import json
from io import StringIO
from urllib.request import urlopen

import pytest
import yaml
from django.core.management import call_command

from executor.connections import http
from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.kinds.base import ALLOW_PRIVATE, URL, ConnectionField, ConnectionKind, ProbeResult
from tests.client import unique
from tests.upstream import reply

TOKEN = "queue-token-81c4"


class QueueKind(ConnectionKind):
    name = "queue"
    title = "Queue"
    form_template = "connection_kinds/queue.html"
    fields = {
        "url": URL,
        "topic": ConnectionField({"type": "string", "default": "jobs"}, secret=False),
        "token": ConnectionField({"type": "string"}),
        "allow_private": ALLOW_PRIVATE,
    }

    def probe(self, connection, deadline):
        request = http.Request("GET", "/depth", headers={"X-Token": connection.credential.secrets["token"]})
        return ProbeResult(True, f"Waiting: {http.send(connection, request, deadline)['depth']}.")


@pytest.fixture
def name(api, monkeypatch):
    """Adds the kind, and names a connection that is deleted before the kind is taken away."""
    monkeypatch.setitem(CONNECTION_KINDS, QueueKind.name, QueueKind())
    name = unique("queue")
    yield name
    api.delete(f"connections/{name}").expect(204, 404)


@pytest.fixture
def document(upstream):
    return {"kind": "queue", "url": upstream.url, "token": TOKEN, "allow_private": True}


def test_a_field_is_hidden_unless_it_is_declared_public(api, name, document):
    api.put(f"connections/{name}", document).expect(201)
    shown = api.get(f"connections/{name}").expect(200).body
    assert shown == document | {"name": name, "topic": "jobs", "token": "***", "owner": None}


def test_its_probe_gets_the_secret_that_an_edit_left_hidden(api, name, document, upstream):
    api.put(f"connections/{name}", document).expect(201)
    api.put(f"connections/{name}", document | {"token": "***", "topic": "mail"}).expect(200)
    upstream.answers(reply(200, {"depth": 3}))
    assert api.post(f"connections/{name}/test").expect(200)["message"] == "Waiting: 3."
    assert upstream.requests[0].headers["X-Token"] == TOKEN


def test_its_secret_is_masked_where_the_upstream_echoes_it(api, name, document, upstream):
    api.put(f"connections/{name}", document).expect(201)
    upstream.answers(reply(400, {"refused": TOKEN}))
    message = api.post(f"connections/{name}/test").expect(200)["message"]
    assert message == 'The upstream answered HTTP 400: {"refused": "[masked]"}'


def test_its_schema_and_its_address_are_checked(api, name, document):
    assert api.put(f"connections/{name}", document | {"topic": 7}).expect(422).paths == ["topic"]
    assert api.put(f"connections/{name}", document | {"url": "queue"}).expect(422).paths == ["url"]


def test_it_can_be_deleted(api, name, document):
    api.put(f"connections/{name}", document).expect(201)
    api.delete(f"connections/{name}").expect(204)
    assert api.get(f"connections/{name}").status == 404


def test_apply_fills_its_secret_and_export_names_the_variable(
    api, name, document, upstream, tmp_path, monkeypatch
):
    written = document | {"name": name, "token": "${QUEUE_TOKEN}"}
    file = tmp_path / "queue.yaml"
    file.write_text(yaml.safe_dump({"connections": [written]}))
    monkeypatch.setenv("QUEUE_TOKEN", TOKEN)
    call_command("apply", file, stdout=StringIO())

    upstream.answers(reply(200, {"depth": 0}))
    api.post(f"connections/{name}/test").expect(200)
    assert upstream.requests[0].headers["X-Token"] == TOKEN
    assert written | {"topic": "jobs", "owner": None} in api.get("export").expect(200)["connections"]


def test_the_openapi_document_describes_it(api, name, in_process_server):
    with urlopen(f"{in_process_server.url}/api/schema") as response:
        kinds = json.load(response)["components"]["schemas"]["Connection"]["anyOf"]
    assert {"const": "queue"} in [kind["properties"]["kind"] for kind in kinds]
