import textwrap

import pytest

from tests.client import Api


class Programmer(Api):
    """A caller with the permission run_code."""

    def code(self, code, headers=None, **fields):
        return self.post("code", {"code": textwrap.dedent(code).lstrip("\n"), **fields}, headers=headers)


@pytest.fixture
def programmer(api):
    """Creates a caller who may run programs, and call only these tools."""

    def create(*tools, **role_fields):
        user = api.user_of(*tools, permissions=["run_code"], **role_fields)
        return Programmer(user.url, user.key, user.name)

    return create


@pytest.fixture
def pay(api, upstream):
    return api.payment_tool(upstream)


@pytest.fixture
def refund(api, upstream):
    return api.payment_tool(upstream, requires_approval=True)
