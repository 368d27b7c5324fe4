"""The first step of a call, which finds its tool and version."""

import pytest
from django.db import OperationalError

from executor.catalog.lookup import Catalog

PASSWORD_SCHEMA = {"type": "object", "properties": {"password": {"type": "string", "writeOnly": True}}}


@pytest.mark.parametrize("lookup", ["entry", "pinned"])
def test_a_call_whose_tool_could_not_be_loaded_is_recorded_without_its_values(api, monkeypatch, lookup):
    name = api.tool("def f(password: str = ''): return 1", parameters=PASSWORD_SCHEMA)

    def fail(*arguments):
        raise OperationalError("The connection was lost.")

    with monkeypatch.context() as patch:
        patch.setattr(Catalog, lookup, fail)
        answer = api.call(name, {"password": "hunter2-hunter2"}, version=1)
    assert answer.refusal == (503, "unavailable")
    assert api.record(answer)["arguments"] is None
