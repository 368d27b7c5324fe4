"""Real MCP servers on loopback, to put behind Toolcrib."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import uvicorn
from mcp.server import Server
from mcp_types import CallToolResult, InputRequiredResult, ListToolsResult

from tests.client import unique
from tests.servers import ROOT, find_program, free_port, is_listening
from tests.waiting import wait_for

_EVERYTHING = ROOT / "tests/node_servers/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}


def stdio_servers():
    """Returns the entries of an operator's file."""
    return {
        "everything": {"command": find_program("node"), "args": [str(_EVERYTHING), "stdio"]},
        "time": {"command": find_program("mcp-server-time", ROOT / ".venv-mcp-server/bin")},
        "unruly": unruly(),
    }


def unruly(*arguments, **fields):
    return {
        "command": sys.executable,
        "args": ["-S", str(ROOT / "tests/unruly_mcp_server.py"), *arguments],
        **fields,
    }


def write_servers_file(folder, servers):
    path = folder / "mcp-servers.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return str(path)


def connect(api, url=None, **fields):
    """Creates an MCP connection, and returns its name."""
    address = {"url": url, "allow_private": True} if url else {}
    return api.put(f"connections/{unique('mcp')}", {"kind": "mcp", **address, **fields}).expect(201)["name"]


def import_tools(api, connection, *only, **fields):
    """Imports and publishes tools under a new prefix, and returns the name of each by the server's name."""
    body = {"only": only or None, "prefix": unique("up") + "_", "publish": True, **fields}
    imported = api.post(f"connections/{connection}/import", body).expect(200)["tools"]
    assert [tool["problem"] for tool in imported if tool["problem"]] == []
    return {tool["tool"]: tool["name"] for tool in imported}


def tool_on(api, connection, tool, **fields):
    """Publishes a tool without asking its server, and returns its name."""
    return api.define("mcp", {"connection": connection, "tool": tool}, **fields).expect(201)["name"]


def text(*texts, **fields):
    return {"content": [{"type": "text", "text": each} for each in texts], **fields}


class Everything:
    """MCP's reference server, which speaks the revisions before 2026."""

    def __init__(self, transport):
        self.transport = transport
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/{'sse' if transport == 'sse' else 'mcp'}"
        self.start()

    def start(self):
        command = [
            find_program("node"),
            "--import",
            ROOT / "tests/node_servers/loopback_only.js",
            _EVERYTHING,
        ]
        self.process = subprocess.Popen(
            [*command, self.transport],
            env=os.environ | {"PORT": str(self.port)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port), "server-everything")
        assert self.process.poll() is None, "server-everything did not start. `make test` installs it."

    def kill(self):
        self.process.kill()
        self.process.wait()


class SdkServer:
    """The Python SDK's server on a thread, with whatever tools a test gives it. It speaks both eras.

    A handler takes the request's context and the arguments, and returns a result as JSON.
    """

    def __init__(self, *, legacy=False, page_size=1000, **uvicorn_options):
        self.legacy = legacy
        self.page_size = page_size
        self.tools = {}
        self.handlers = {}
        self.requests = []
        self.calls = []
        self.cancelled = threading.Event()
        self.refuse = lambda request: None  # This may return a status, headers and a body to answer with.
        server = Server("scripted", version="1.0", on_list_tools=self._list, on_call_tool=self._call)
        self._application = server.streamable_http_app()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.origin = f"http{'s' if uvicorn_options else ''}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        options = {
            "log_config": None,
            "loop": "asyncio",
            "interface": "asgi3",
            "timeout_graceful_shutdown": 0,
            "ws": "none",
        }
        self._server = uvicorn.Server(uvicorn.Config(self._serve, **options, **uvicorn_options))

    def add(self, name, handler=None, **declaration):
        self.tools[name] = {"name": name, "description": "Adds.", "inputSchema": NUMBERS, **declaration}
        self.handlers[name] = handler or (lambda context, arguments: text(str(sum(arguments.values()))))

    def add_waiting(self, name="wait", **declaration):
        """Adds a tool that reports progress once, and then runs until it is cancelled."""

        async def wait(context, arguments):
            await context.session.report_progress(1, 2, "half")
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                self.cancelled.set()
                raise

        self.add(name, wait, **declaration)

    async def _list(self, context, params):
        start = int(params.cursor) if params and params.cursor else 0
        end = start + self.page_size
        page = {"tools": list(self.tools.values())[start:end]}
        return ListToolsResult.model_validate(
            page | ({"nextCursor": str(end)} if end < len(self.tools) else {})
        )

    async def _call(self, context, params):
        self.calls.append(SimpleNamespace(revision=context.protocol_version, **dict(params)))
        result = self.handlers[params.name](context, params.arguments or {})
        result = await result if asyncio.iscoroutine(result) else result
        return (InputRequiredResult if "inputRequests" in result else CallToolResult).model_validate(result)

    async def _serve(self, scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            request = SimpleNamespace(
                method=scope["method"],
                path=scope["path"],
                query=scope["query_string"].decode(),
                headers=headers,
                port=scope["client"][1],
            )
            self.requests.append(request)
            is_refused_probe = self.legacy and headers.get("mcp-method") == "server/discover"
            if refusal := (400, {}, b"") if is_refused_probe else self.refuse(request):
                status, headers, body = refusal
                listed = [(name.encode(), value.encode()) for name, value in headers.items()]
                await send({"type": "http.response.start", "status": status, "headers": listed})
                await send({"type": "http.response.body", "body": body})
                return
        await self._application(scope, receive, send)

    def __enter__(self):
        threading.Thread(target=self._server.run, args=[[self._listener]], daemon=True).start()
        wait_for(lambda: self._server.started, "the MCP server")
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
