"""A scripted token endpoint, for the replies that no real provider gives on request."""

import itertools

import pytest

from tests.upstream import Upstream, reply

SECRET = "s3cr3t/of+the:client"


def numbered_tokens(**fields):
    numbers = itertools.count(1)
    return lambda request: {"access_token": f"token-{next(numbers)}-5f3a", "token_type": "Bearer", **fields}


@pytest.fixture
def endpoint():
    with Upstream() as server:
        server.answers(reply(body=numbered_tokens(expires_in=3600)))
        yield server


@pytest.fixture
def oauth2(endpoint):
    return {"token_url": f"{endpoint.url}/token", "client_id": "toolcrib", "client_secret": SECRET}
