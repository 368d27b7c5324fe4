"""The operator's file of stdio servers. It is the only place from which a command can come."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from executor.connections.credentials import url_secrets
from executor.core.config import config
from executor.core.errors import printable

# A program needs these in order to run at all. No other variable of Toolcrib's reaches it.
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>\w+)(?::-(?P<default>[^}]*))?\}|\$\{")
# Masking every value would blot a time zone or a folder out of the server's results.
_SECRET_NAME = re.compile(
    r"(KEYS?|TOKENS?|SECRETS?|PASS|PASSWORD|PASSWD|CREDENTIALS?|AUTH|AUTHORIZATION|COOKIE|HEADERS|(^|_)PAT)$",
    re.IGNORECASE,
)
# These end in such a word, but are a switch, whose next argument is not its value, or a count.
_HARMLESS_NAME = re.compile(r"^--no-|(MAX|MIN|NUM)[\w-]*(TOKEN|KEY)S$", re.IGNORECASE)
# An argument may hold a variable or a header of its own, as after docker's -e or mcp-remote's --header.
_NAMED_VALUE = re.compile(r"(?:--[\w-]+=)?([\w.-]+)(?:=|:\s*)(.+)", re.DOTALL)


class BadServersFile(ValueError):
    """Its message never quotes a value from the file, which may be a secret."""


@dataclass(frozen=True)
class StdioServer:
    command: list[str] = field(repr=False)  # The program and its arguments.
    variables: dict[str, str] = field(repr=False)
    folder: Path
    filled_in: dict[str, str] = field(repr=False)  # What each ${VARIABLE} in the entry stood for.

    @property
    def environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in _INHERITED if name in os.environ} | self.variables

    @property
    def secrets(self) -> list[str]:
        """The values of variables, options and headers that are named like secrets, and the passwords in addresses."""
        named = [*self.variables.items(), *self.filled_in.items()]
        for argument, following in zip(self.command, [*self.command[1:], ""], strict=True):
            option, equals, value = argument.partition("=")
            if option.startswith("-") and (equals or not following.startswith("-")):
                named.append((option, value if equals else following))
            if inner := _NAMED_VALUE.fullmatch(argument):
                named.append((inner[1], inner[2]))
        texts = [*self.command, *self.variables.values()]
        return [
            value for name, value in named if _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name)
        ] + [secret for text in texts for secret in url_secrets(text)]


def server_names() -> list[str]:
    """Raises BadServersFile if the file cannot be read."""
    return [name for name, entry in _entries().items() if "command" in entry and not entry.get("disabled")]


def find_server(name: str) -> StdioServer:
    """Reads the file anew, so that an edit applies to the next start of a server. Raises BadServersFile."""
    if not config.mcp_servers:
        raise BadServersFile("TOOLCRIB_MCP_SERVERS is not set, so there are no stdio servers.")
    entry = _entries().get(name)
    where = f"'{printable(name, 80)}' in TOOLCRIB_MCP_SERVERS"
    if entry is None:
        raise BadServersFile(f"There is no server {where}. It has: {', '.join(server_names()) or 'none'}.")
    if entry.get("disabled"):
        raise BadServersFile(f"The server {where} is disabled.")
    if "command" not in entry:
        raise BadServersFile(
            f"The server {where} has no command. If it has an address, give that as the url."
        )
    arguments, variables = entry.get("args") or [], entry.get("env") or {}
    if not isinstance(arguments, list) or not isinstance(variables, dict):
        raise BadServersFile(f"The server {where} needs a list as its args, and an object as its env.")
    filled_in: dict[str, str] = {}
    return StdioServer(
        command=[_filled(item, where, filled_in) for item in (entry["command"], *arguments)],
        variables={variable: _filled(value, where, filled_in) for variable, value in variables.items()},
        folder=Path(config.mcp_servers).absolute().parent / _filled(entry.get("cwd") or "", where, filled_in),
        filled_in=filled_in,
    )


def _entries() -> dict[str, dict[str, Any]]:
    if not config.mcp_servers:
        return {}
    try:
        document = json.loads(Path(config.mcp_servers).read_bytes())
    except OSError as error:
        raise BadServersFile(f"The file of TOOLCRIB_MCP_SERVERS cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        cause = (
            error if isinstance(error, json.JSONDecodeError) else "it is not UTF-8, or is nested too deeply"
        )
        raise BadServersFile(f"The file of TOOLCRIB_MCP_SERVERS is not JSON: {cause}.") from None
    entries = document.get("mcpServers") if isinstance(document, dict) else None
    if not (isinstance(entries, dict) and all(isinstance(entry, dict) for entry in entries.values())):
        raise BadServersFile(
            'The file of TOOLCRIB_MCP_SERVERS must hold {"mcpServers": {NAME: {"command", "args", "env"}}}.'
        )
    return entries


def _filled(value: Any, where: str, filled_in: dict[str, str]) -> str:
    """Returns a value as text, with each ${VARIABLE} taken from Toolcrib's environment and noted in `filled_in`."""
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str) or "\0" in value:
        raise BadServersFile(f"The command, args, env and cwd of the server {where} must hold text.")

    def replacement(variable: re.Match[str]) -> str:
        if not variable["name"]:
            raise BadServersFile(
                f"The server {where} must write a variable as ${{NAME}} or ${{NAME:-default}}."
            )
        filled = os.environ.get(variable["name"]) or variable["default"]
        if filled is None:
            raise BadServersFile(f"The server {where} needs the environment variable {variable['name']}.")
        filled_in[variable["name"]] = filled
        return filled

    return _VARIABLE.sub(replacement, value)
