"""A small client for the REST API, with shortcuts for what tests create most often."""

import contextlib
import itertools
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.waiting import wait_for

_numbers = itertools.count()
_http = httpx2.Client(timeout=90, trust_env=False, limits=httpx2.Limits(max_connections=300))


def unique(stem):
    """Returns a name that no other test in this process has used, since tests share servers."""
    return f"{stem}_{next(_numbers)}"


def python_tool(code, **fields):
    return {"kind": "python", "spec": {"code": textwrap.dedent(code).lstrip("\n")}, **fields}


def in_parallel(count, work):
    """Runs `work(0)` to `work(count - 1)`, each on its own thread, and returns the results in order."""
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


def _refuse_constant(name):
    raise AssertionError(f"The reply holds a bare {name}.")


class Answer:
    """A response from the API. `answer["name"]` reads a field of its JSON body."""

    def __init__(self, response):
        self.status = response.status_code
        self.headers = response.headers
        self.text = response.text

    @property
    def body(self):
        return json.loads(self.text, parse_constant=_refuse_constant)

    def __getitem__(self, name):
        assert name in self.body, self.text
        return self.body[name]

    def expect(self, *statuses):
        """Asserts that the status is one of these, and returns the answer for chaining."""
        assert self.status in statuses, self.text
        return self

    @property
    def result(self):
        """The result of a call, which must have succeeded."""
        return self.expect(200)["result"]

    @property
    def error(self):
        error = self["error"]
        assert error.keys() >= {"code", "message", "retry", "fault", "details"}
        return error

    @property
    def refusal(self):
        """The HTTP status and the error code of a failed request."""
        return self.status, self.error["code"]

    @property
    def paths(self):
        """The fields that the error names as wrong."""
        return [detail["path"] for detail in self.error["details"]]


class Api:
    """Sends requests with one key. A path without a leading slash is relative to /api/v1/."""

    def __init__(self, url, key=None, name=None):
        self.url = url
        self.key = key
        self.name = name

    def request(self, method, path, body=None, *, content=None, headers=None, **query):
        sent = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        content = content if body is None else json.dumps(body)
        address = path if "://" in path else self.url + (path if path[0] == "/" else f"/api/v1/{path}")
        sent |= {"Content-Type": "application/json"} | (headers or {})
        return Answer(_http.request(method, address, content=content, headers=sent, params=query or None))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.request("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def rows(self, path, **query):
        """Returns the first page of a list."""
        return self.get(path, **query).expect(200)["results"]

    def call(self, name, arguments=None, headers=None, **fields):
        return self.post(f"tools/{name}/invoke", {"arguments": arguments, **fields}, headers=headers)

    def call_async(self, name, arguments=None, headers=None, **fields):
        """Calls a tool with `Prefer: respond-async`."""
        return self.call(name, arguments, {"Prefer": "respond-async"} | (headers or {}), **fields)

    def wait_for_outcome(self, accepted):
        """Waits for an accepted long call to end, and returns its record."""
        address = accepted.expect(202).headers["Location"]
        return wait_for(
            lambda: (found := self.get(address).body).get("state") == "ended" and found, "the call"
        )

    def record(self, answer):
        """Returns the audit record of an answer's call."""
        return self.get(f"calls/{answer['call_id']}").expect(200).body

    def save(self, code, name=None, **fields):
        """Saves a Python tool, and returns the answer whether or not it was accepted."""
        return self.put(f"tools/{name or unique('tool')}", python_tool(code, **fields))

    def tool(self, code, name=None, **fields):
        """Publishes a Python tool, and returns its name."""
        return self.save(code, name, **fields).expect(200, 201)["name"]

    def run(self, code, arguments=None, **fields):
        """Publishes a Python tool, and calls it."""
        return self.call(self.tool(code, **fields), arguments)

    def connection(self, kind, url, **fields):
        """Creates a connection, and returns its name."""
        private = {"allow_private": True} if kind == "http" else {}
        return self.put(
            f"connections/{unique('connection')}", {"kind": kind, "url": url, **private, **fields}
        ).expect(201)["name"]

    def define(self, kind, spec, name=None, **fields):
        """Saves a tool of any kind, and returns the answer whether or not it was accepted."""
        return self.put(
            f"tools/{name or unique('tool')}",
            {"kind": kind, "description": "A tool.", "spec": spec, **fields},
        )

    def workflow(self, *tools, **fields):
        """Publishes a workflow that calls each of these tools in turn without arguments, and returns its name."""
        spec = {"steps": [{"tool": tool} for tool in tools], "sequential": True}
        return self.define("workflow", spec, **fields).expect(200, 201)["name"]

    def toolset(self, *tools, **fields):
        """Creates a toolset, and returns its name."""
        return self.put(f"toolsets/{unique('toolset')}", {"tools": tools, **fields}).expect(201)["name"]

    def payment_tool(self, upstream, **fields):
        """Publishes a tool that writes, and returns its name. Each run is one request to `upstream`."""
        spec = {"connection": self.connection("http", upstream.url), "method": "POST", "path": "/pay"}
        parameters = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}
        return self.define("http", spec, parameters=parameters, **fields).expect(201)["name"]

    def approve(self, answer):
        """Approves the request that a refused call created."""
        return self.post(f"approvals/{answer.error['approval_id']}/approve").expect(200)

    @contextlib.contextmanager
    def stream(self, name, arguments=None):
        """Yields the response, and its events as they arrive."""
        headers = {"Authorization": f"Bearer {self.key}", "Accept": "text/event-stream"}
        with _http.stream(
            "POST", f"{self.url}/api/v1/tools/{name}/invoke", json={"arguments": arguments}, headers=headers
        ) as response:
            lines = (line.partition(": ")[2] for line in response.iter_lines() if line[:1].isalpha())
            yield response, ((event, json.loads(next(lines))) for event in lines)

    def role(self, *permissions, **fields):
        """Creates a role, and returns its name."""
        return self.put(f"roles/{unique('role')}", {"permissions": permissions, **fields}).expect(201)["name"]

    def caller(self, *roles, password=None, **key_fields):
        """Creates a caller with these roles, and returns a client with its key."""
        name = unique("caller")
        self.put(f"callers/{name}", {"roles": roles, "password": password}).expect(201)
        return Api(self.url, self.post("keys", {"caller": name, **key_fields}).expect(201)["key"], name)

    def user_of(self, *tools, **role_fields):
        """Creates a caller who may call only these tools, and returns a client with its key."""
        role = self.role(**role_fields)
        for name in tools:
            self.patch(f"tools/{name}", {"roles": [*self.get(f"tools/{name}")["roles"], role]}).expect(200)
        return self.caller(role)

    def at(self, server):
        """Returns a client with the same key for another server of the installation."""
        return Api(server.url, self.key, self.name)

    def anonymous(self):
        return Api(self.url)
