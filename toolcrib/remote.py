"""Runs `apply` and `export` against a running server, over its REST API."""

import json
import os
import re
import ssl
from argparse import ArgumentParser
from typing import Any, NamedTuple

import httpcore2

from administration.import_export.files import read_bundle
from executor.core.errors import Failure
from toolcrib import definition_commands

_TIMEOUTS = {"timeout": {"connect": 10, "read": 600, "write": 60}}


class _Reply(NamedTuple):
    body: Any
    warning: str | None


def main(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(f"toolcrib {command}", description=definition_commands.HELP[command])
    definition_commands.add_arguments(command, parser)
    options = parser.parse_args(arguments)
    try:
        if command == "export":
            exported = _request(options.url, "GET", "export")
            definition_commands.print_export(exported.body, exported.warning, options.format)
        else:
            route = f"apply?dry_run={options.dry_run:d}&prune={options.prune:d}"
            applied = _request(options.url, "POST", route, read_bundle(options.paths))
            print(definition_commands.applied_text(applied.body))
    except Failure as failure:
        raise SystemExit(f"toolcrib: {definition_commands.failure_text(failure)}") from None


def _request(url: str, method: str, route: str, body: Any = None) -> _Reply:
    key = os.environ.get("TOOLCRIB_API_KEY", "").strip()
    if not re.fullmatch(r"\w+", key, re.ASCII):
        raise Failure("unauthenticated", "With --url, set TOOLCRIB_API_KEY to an API key.")
    headers = [("Authorization", f"Bearer {key}"), ("Content-Type", "application/json")]
    address = f"{url.rstrip('/').removesuffix('/api/v1')}/api/v1/{route}"
    content = None if body is None else json.dumps(body).encode()
    try:
        with httpcore2.ConnectionPool(ssl.create_default_context()) as pool:
            response = pool.request(method, address, headers=headers, content=content, extensions=_TIMEOUTS)
    except httpcore2.UnsupportedProtocol:
        raise Failure("bad_request", "--url must begin with http:// or https://.") from None
    except (
        httpcore2.NetworkError,
        httpcore2.ProtocolError,
        httpcore2.TimeoutException,
        ValueError,
        TypeError,
    ) as error:
        raise Failure("unavailable", f"{url} cannot be reached: {error or 'it timed out'}") from None
    try:
        reply = json.loads(response.content)
        if response.status != 200:
            raise Failure(
                reply["error"]["code"], reply["error"]["message"], details=reply["error"]["details"]
            )
    except (ValueError, LookupError, TypeError):
        raise Failure(
            "unavailable", f"{url} answered HTTP {response.status}, and not as Toolcrib does."
        ) from None
    received = {name.lower(): value.decode("latin-1") for name, value in response.headers}
    return _Reply(reply, received.get(b"toolcrib-warning"))
