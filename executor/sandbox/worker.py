"""What a confined worker does: describe or call one piece of stored code, as often as it is asked."""

import ast
import contextlib
import functools
import inspect
import io
import json
import sys
import warnings
from typing import Any

from executor.sandbox.frames import Channel
from executor.sandbox.program import Entry, Program, Refused, evaluate, summary_of
from executor.sdk.authoring import OPTIONS_ATTRIBUTE, Context, ToolError, connect, save_session
from executor.sdk.results import NotJSON, to_json
from executor.sdk.signatures.convert import BadArgument, convert_arguments
from executor.sdk.signatures.schema import describe

Message = list[Any]

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_parse = json.JSONDecoder().raw_decode
_REQUEST_LIMIT = 2**31
_PRINT_PIECE = 16384


def _frame(message: Message) -> bytes:
    # A lone surrogate becomes its JSON escape; the server decides what to do about it.
    return _encode(message).encode("utf-8", "backslashreplace")


class _Printer(io.TextIOBase):
    """Sends each line at once, so that it survives a worker killed at its deadline."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.pending = ""

    def write(self, text: str) -> int:
        self.pending += text
        if "\n" in text or len(self.pending) > _PRINT_PIECE:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self.pending = self.pending, ""
        for start in range(0, len(text), _PRINT_PIECE):
            self.channel.send(_frame(["print", text[start : start + _PRINT_PIECE]]))


def serve(channel: Channel) -> None:
    sys.set_int_max_str_digits(0)  # The deadline bounds the cost here.
    warnings.simplefilter("ignore")
    sys.stdout = printer = _Printer(channel)
    program = None
    while True:
        request = _parse(channel.receive(_REQUEST_LIMIT).decode())[0]
        try:
            if "packed" in request:
                program = Program.unpack(request["packed"])
            elif "code" in request:
                program, entry = Program.compile(request["code"], request["name"])
                packed = program.packed()
                channel.send(_frame(["compiled", packed if len(packed) < request["packed_limit"] else None]))
            assert program
            reply = (
                _call(program, request, channel)
                if "arguments" in request
                else _frame(_describe(program, entry))
            )
        except Refused as refused:
            reply = _frame(["refused", refused.mistakes[:100]])
        except MemoryError:
            reply = b'["exhausted","memory"]'
        if printer.pending:
            printer.flush()
        channel.send(reply)


def _ask(channel: Channel, service: str, request: Any) -> Message:
    channel.send(_frame(["ask", service, request]))
    return list(json.loads(channel.receive(_REQUEST_LIMIT)))


def _call(program: Program, request: dict[str, Any], channel: Channel) -> bytes:
    try:
        namespace = program.load()
        function = namespace[program.entry_name]
        try:
            arguments = convert_arguments(
                function, request["arguments"], functools.partial(evaluate, namespace=namespace)
            )
        except BadArgument as error:
            return _frame(["bad_argument", error.path, str(error)])
        context = None
        if takers := request["context_parameters"]:
            context = connect(Context(**request["context"]), functools.partial(_ask, channel))
            arguments |= dict.fromkeys(takers, context)
        result = function(**arguments)
        if request["streams"]:
            for chunk in result:
                channel.send(_frame(["chunk", to_json(chunk, request["nesting"] - 1)]))
            result = None
        result = to_json(result, request["nesting"])
        if context:
            save_session(context)
        return _frame(["result", result])
    except MemoryError:
        raise
    except RecursionError:
        return _frame(["exhausted", "recursion"])
    except NotJSON as error:
        return _frame(["not_json", str(error)])
    except ToolError as error:
        with contextlib.suppress(AttributeError):  # A subclass may never have called ToolError.__init__.
            retry = None if error.retry is None else bool(error.retry)
            return _frame(["raised", str(error.code), str(error.message), retry, program.traceback_of(error)])
        return _frame(["crashed", summary_of(error), program.traceback_of(error)])
    except BaseException as error:
        return _frame(["crashed", summary_of(error), program.traceback_of(error)])


def _describe(program: Program, entry: Entry) -> Message:
    try:
        namespace = program.load()
        function = namespace[entry.name]
        described = describe(function, functools.partial(evaluate, namespace=namespace))
        options = to_json(getattr(function, OPTIONS_ATTRIBUTE, {}), 2)
    except MemoryError:
        raise
    except BaseException as error:
        line = [(entry.lineno, ""), *program.frames_of(error)][-1][0]
        advice = (
            ". Put `| None` inside: Annotated[str | None, {...}]."
            if "unhashable type: 'dict'" in summary_of(error)
            else ""
        )
        raise Refused([(line, f"Loading the code raised {summary_of(error)}{advice}")]) from None
    lines = {node.arg: node.lineno for node in ast.walk(entry.args) if isinstance(node, ast.arg)}
    mistakes = described.pop("mistakes")
    if mistakes:
        raise Refused(
            [(lines.get(name, entry.lineno), f"Parameter {name}: {why}.") for name, why in mistakes.items()]
        )
    streams = inspect.isgeneratorfunction(inspect.unwrap(function))
    return ["described", {**described, "options": options, "line": entry.lineno, "streams": streams}]
