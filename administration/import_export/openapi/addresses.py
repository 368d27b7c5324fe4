"""Works out an operation's path below the connection's address, from its servers and its entry under `paths`."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from administration.import_export.openapi.references import UnsupportedOperation
from executor.kinds.http_requests import PLACEHOLDER

# A first step with a dot, a port or a variable in it is a host, though the scheme is missing.
_URL = re.compile(r"(?:[^/]*//|(?=[\w-]+[.:]|\{))(?P<host>[^/]*)(?P<path>.*)|(?P<relative>.*)", re.DOTALL)
# Routers have their own ways to mark a placeholder, such as {+name}, {name*} and {id:[0-9]+}.
_DECORATED = re.compile(r"\{[+*]*([^{}/:*+?]+)[+*?]?(?::(?:[^{}]|\{[^{}]*\})*)?\}")
_QUERY_TEMPLATE = re.compile(r"\{[?&][^{}]*\}")


class _Server(NamedTuple):
    url: str
    host: str  # It is empty for a relative URL.
    path: str


class Servers:
    """The connection stands for one of the document's own servers, even if its address is another."""

    def __init__(self, listed: Any, connection_url: str) -> None:
        self.connection = _parsed(connection_url)
        servers = self._servers(listed) or [_parsed("")]
        self.root = next((each for each in servers if each.host == self.connection.host), servers[0])
        self.root_hosts = {"", self.connection.host, self.root.host}

    def base_path(self, listed: Any) -> str:
        """Return what goes before the path of an operation that lists these servers of its own, if any."""
        servers = self._servers(listed) or [self.root]
        for server in sorted(
            servers, key=lambda each: (each != self.root, each.host != self.connection.host)
        ):
            if server.host not in self.root_hosts:
                continue
            if not self.connection.path:
                return server.path
            if server.path == self.root.path:
                return ""
            for above in filter(None, (self.connection.path, self.root.path)):
                if server.path == above or server.path.startswith(f"{above}/"):
                    return server.path.removeprefix(above)
        raise UnsupportedOperation(
            f"It has servers of its own, outside the connection's address. "
            f"Import it with a connection to {servers[0].url}."
        )

    def _servers(self, listed: Any) -> list[_Server]:
        entries = listed if isinstance(listed, list) else []
        return [self._server(entry) for entry in entries if isinstance(entry, dict) and "url" in entry]

    def _server(self, entry: dict[str, Any]) -> _Server:
        """Fill in the variables. One in the path that has no default becomes a parameter of the tools."""
        variables = entry["variables"] if isinstance(entry.get("variables"), dict) else {}

        def default(placeholder: re.Match[str]) -> str:
            variable = variables.get(placeholder[1])
            return (
                str(variable.get("default", placeholder[0])) if isinstance(variable, dict) else placeholder[0]
            )

        server = _parsed(PLACEHOLDER.sub(default, str(entry["url"])))
        fixed_parts = PLACEHOLDER.split(_parsed(str(entry["url"])).host)[::2]
        if any(fixed_parts) and re.fullmatch(".*".join(map(re.escape, fixed_parts)), self.connection.host):
            return server._replace(host=self.connection.host)
        return server


def _parsed(url: str) -> _Server:
    parts = _URL.fullmatch(re.split("[?#]", url.strip())[0])
    assert parts
    host = re.sub(":(80|443)$", "", (parts["host"] or "").rpartition("@")[2].lower())
    steps = [step for step in (parts["path"] or parts["relative"] or "").split("/") if step not in ("", ".")]
    return _Server(url, host, "".join(f"/{step}" for step in steps))


class Target(NamedTuple):
    path: str
    fixed_query: dict[str, str]
    query_placeholders: dict[str, str]  # The name in the query of each placeholder that stood there.


def target_of(written: str, path_parameters: Collection[str]) -> Target:
    """Split an entry under `paths`. Documents add a query or a fragment to tell operations on one path apart."""
    text = _DECORATED.sub(
        lambda match: match[0] if match[0][1:-1] in path_parameters else f"{{{match[1]}}}",
        _QUERY_TEMPLATE.sub("", written.strip()),
    )
    path, _, query = text.partition("#")[0].partition("?")
    path = re.sub(
        r"(?<=/):(\w+)", lambda match: f"{{{match[1]}}}" if match[1] in path_parameters else match[0], path
    )
    target = Target("/" + path.lstrip("/"), {}, {})
    for name, value in parse_qsl(query, keep_blank_values=True):
        if placeholder := PLACEHOLDER.fullmatch(value):
            target.query_placeholders[placeholder[1]] = name
        elif "{" in name + value:
            raise UnsupportedOperation(
                f"Its path builds {name} from several parts. Make that one query parameter."
            )
        else:
            target.fixed_query[name] = value
    return target
