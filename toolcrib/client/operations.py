"""What each method of both clients does, as steps that involve no I/O."""

import itertools
import math
import re
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict
from urllib.parse import quote

import httpx2

from toolcrib.client.encoding import encode
from toolcrib.client.errors import ClientError, NoReply, Refused
from toolcrib.client.retries import Answer, RetryPolicy, no_reply, send
from toolcrib.client.steps import Pause, Request, Steps

Reply = dict[str, Any]
Arguments = Mapping[str, Any] | str | None
LongCall = Mapping[str, Any] | str  # What `start` returned, or its `call_id`.

_HEADER_VALUE = re.compile(r"[\x21-\x7e](?:[\x20-\x7e]{0,254}[\x21-\x7e])?")
_MAX_POLL_SECONDS = 2


class ProgramOptions(TypedDict, total=False):
    user_id: str | None
    session_id: str | None
    toolset: str | None
    request_id: str | None
    idempotency_key: str | None
    wait_for_approval: float | None  # Seconds.


class CallOptions(ProgramOptions, total=False):
    version: int | None
    dry_run: bool


class OpenStream(NamedTuple):
    response: httpx2.Response
    idempotency_key: str | None

    def broken(self) -> NoReply:
        return no_reply("the stream broke off", self.idempotency_key, may_have_run=True)


class Operations:
    def __init__(self, policy: RetryPolicy) -> None:
        self.policy = policy

    def list_tools(self, provider: str | None, toolset: str | None) -> Steps[list[dict[str, Any]]]:
        query = {} if toolset is None else {"toolset": toolset}
        if provider is not None:
            exported = yield from self._fetch(Request("GET", "tools", query | {"provider": provider}))
            for warning in exported["warnings"]:
                warnings.warn(warning, stacklevel=4)
            return list(exported["tools"])
        query |= {"public": "true", "limit": "1000"}
        tools: list[dict[str, Any]] = []
        while True:
            page = yield from self._fetch(Request("GET", "tools", query))
            tools += page["results"]
            if not page["next"]:
                return tools
            # Behind a proxy the address may name another host or scheme, to which the key must not go.
            query = query | {"cursor": httpx2.URL(page["next"]).params["cursor"]}

    def call(self, name: str, arguments: Arguments, options: CallOptions) -> Steps[Reply]:
        request = _invocation(name, arguments, options)
        return (yield from self._send_until_decided(request, options)).body

    def stream(self, name: str, arguments: Arguments, options: CallOptions) -> Steps[OpenStream | Reply]:
        """Return the reply if the call was refused before it started."""
        request = _invocation(name, arguments, options, {"Accept": "text/event-stream"})
        answer = yield from self._send_until_decided(request, options)
        return answer.body or OpenStream(answer.response, request.headers["Idempotency-Key"])

    def run_code(self, code: str, options: ProgramOptions) -> Steps[Reply]:
        _refuse_unknown(options, ProgramOptions.__optional_keys__)
        request = _keyed_request("code", {"code": code}, options, {})
        return (yield from self._send_until_decided(request, options)).body

    def start(self, name: str, arguments: Arguments, options: CallOptions) -> Steps[Reply]:
        request = _invocation(name, arguments, options, {"Prefer": "respond-async"})
        answer = yield from self._send_until_decided(request, options, waits_for_first_call=False)
        if not answer.is_in_progress:
            return answer.body
        # An earlier attempt was accepted, and its 202 is rebuilt from its record.
        path = _call_path(answer.error["first_call_id"])
        try:
            record = yield from self._fetch(Request("GET", path))
        except ClientError:
            record = {}
        if "state" in record:
            fields = {field: record[field] for field in ("tool", "version", "state")}
            return {"ok": True, "call_id": record["id"], **fields, "url": f"/api/v1/{path}"}
        # That attempt is not in the queue yet, or was no long call. Its reply will do.
        return (yield from send(self.policy, request, may_have_run=True)).body

    def poll(self, call: LongCall) -> Steps[Reply | None]:
        if not isinstance(call, str) and "url" not in call:
            return dict(call)  # It was answered at once, as a refusal or a replay is.
        record = yield from self._fetch(Request("GET", _call_path(call)))
        if "reply" in record:
            return dict(record["reply"])
        if record["outcome"] == "running":
            return None
        raise ClientError(
            f"Call {record['id']} ended with {record['outcome']}, but there is no reply to fetch. "
            "Only the caller of a long call gets one, and only for a limited time."
        )

    def wait(self, call: LongCall, timeout: float | None) -> Steps[Reply]:
        pauses = _pauses(time.monotonic() + (math.inf if timeout is None else timeout))
        while (reply := (yield from self.poll(call))) is None:
            if (pause := next(pauses, None)) is None:
                raise TimeoutError(
                    f"The call has not ended after {timeout} seconds. Wait again, or cancel it."
                )
            yield pause
        return reply

    def cancel(self, call: LongCall) -> Steps[bool]:
        if not isinstance(call, str) and "url" not in call:
            return False
        answer = yield from send(self.policy, Request("POST", f"{_call_path(call)}/cancel"))
        if answer.error and answer.error["code"] != "conflict":
            raise Refused(answer.error)
        return answer.body.get("outcome") in ("cancelled", "running")

    def _fetch(self, request: Request) -> Steps[dict[str, Any]]:
        answer = yield from send(self.policy, request)
        if answer.error:
            raise Refused(answer.error)
        return answer.body

    def _send_until_decided(
        self, request: Request, options: ProgramOptions, *, waits_for_first_call: bool = True
    ) -> Steps[Answer]:
        """A call that awaits approval has not used its idempotency key, so it is sent again just as it was."""
        pauses = _pauses(time.monotonic() + (options.get("wait_for_approval") or 0))
        while True:
            answer = yield from send(self.policy, request, waits_for_first_call=waits_for_first_call)
            error = answer.error
            # Without `retry`, a program or a tool has already written, and must not start again.
            if answer.is_replay or not (error.get("retry") and "approval_id" in error):
                return answer
            for pause in pauses:
                yield pause
                approval = yield from self._fetch(
                    Request("GET", f"approvals/{_segment(error['approval_id'])}")
                )
                if approval["status"] != "pending":
                    break
            else:
                return answer


def _pauses(deadline: float) -> Iterator[Pause]:
    """Yield growing pauses between polls, of which the last ends at the deadline."""
    for seconds in itertools.chain((0.05, 0.1, 0.2, 0.4, 0.8), itertools.repeat(_MAX_POLL_SECONDS)):
        if (left := deadline - time.monotonic()) <= 0:
            return
        yield Pause(min(seconds, left))


def _segment(text: str) -> str:
    return quote(text, safe="", errors="backslashreplace")


def _call_path(call: LongCall) -> str:
    return f"calls/{_segment(call if isinstance(call, str) else call['call_id'])}"


def _refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt dry_run must not make the call that it was meant to prevent."""
    if unknown := sorted(options.keys() - known):
        raise TypeError(
            f"{unknown[0]} is not an option. The options are {', '.join(sorted(known))}; "
            "a tool's arguments go in one dict."
        )


def _invocation(
    name: str, arguments: Arguments, options: CallOptions, headers: Mapping[str, str] = {}
) -> Request:
    _refuse_unknown(options, CallOptions.__optional_keys__)
    body = {"arguments": arguments, "version": options.get("version"), "dry_run": options.get("dry_run")}
    if options.get("idempotency_key") is None and "Prefer" not in headers:
        # Only the server knows whether the version that it is about to run can write.
        headers = {**headers, "Toolcrib-Idempotency": "writes"}
    return _keyed_request(f"tools/{_segment(name)}/invoke", body, options, headers)


def _keyed_request(
    path: str, body: dict[str, Any], options: ProgramOptions, headers: Mapping[str, str]
) -> Request:
    """All attempts share one idempotency key and one request id."""
    body = body | {name: options.get(name) for name in ("user_id", "session_id", "toolset")}
    identifiers = {
        "Idempotency-Key": _given_or_new("idempotency_key", options.get("idempotency_key")),
        "X-Request-ID": _given_or_new("request_id", options.get("request_id")),
    }
    content = encode({name: value for name, value in body.items() if value is not None})
    return Request("POST", path, headers={**headers, **identifiers}, content=content)


def _given_or_new(option: str, value: str | None) -> str:
    if value is None:
        return str(uuid.uuid4())
    if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
        raise ValueError(f"{option} must be text of 1 to 256 ASCII characters, with no space at either end.")
    return value
