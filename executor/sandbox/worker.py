"""The main loop of a confined worker, which describes or calls one piece of stored code as often as it is
asked.

Each message to the server is a JSON list whose first item says what it is. "print", "chunk", "ask", "retire" and
"compiled" may come while a request is in progress. Any other message ends the request. In either
direction, a message that holds files is packed, and wrapped in "with_files".
"""

import ast
import contextlib
import functools
import inspect
import io
import json
import sys
import warnings
from typing import Any

from executor.sandbox.code_mode import run_program
from executor.sandbox.frames import Channel
from executor.sandbox.program import FunctionNode, Program, Refused, evaluate, summarize_error
from executor.sandbox.transformer import CodeMistake
from executor.sdk.attachments import pack, unpack
from executor.sdk.authoring import OPTIONS_ATTRIBUTE, Context, ToolError, connect, save_session
from executor.sdk.results import NotJSON, to_json
from executor.sdk.signatures.convert import BadArgument, convert_arguments
from executor.sdk.signatures.schema import describe

Message = list[Any]

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode
_REQUEST_LIMIT = 2**31
_PRINT_CHUNK_LENGTH = 16384


def _frame(message: Message) -> bytes:
    try:
        text = _encode(message)
    except TypeError:
        text = _encode(["with_files", pack(message)])
    # A lone surrogate becomes its JSON escape; the server decides what to do about it.
    return text.encode("utf-8", "backslashreplace")


class Printer(io.TextIOBase):
    """Sends each line at once, so that it survives a worker killed at its deadline."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.pending = ""

    def write(self, text: str) -> int:
        self.pending += text
        if "\n" in text or len(self.pending) > _PRINT_CHUNK_LENGTH:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text = self.pending
        self.pending = ""
        for start in range(0, len(text), _PRINT_CHUNK_LENGTH):
            self.channel.send(_frame(["print", text[start : start + _PRINT_CHUNK_LENGTH]]))


def serve(channel: Channel, program_type: type[Program] = Program) -> None:
    sys.set_int_max_str_digits(0)  # Converting a huge integer is slow, but here the deadline bounds that.
    warnings.simplefilter("ignore")
    sys.stdout = printer = Printer(channel)
    program = None
    while True:
        program = answer_next(channel, program, program_type, printer)


def answer_next(
    channel: Channel, program: Program | None, program_type: type[Program], printer: Printer
) -> Program | None:
    """Wait for one request and answer it. Return the program that the worker holds afterwards."""
    request, _ = _decode(channel.receive(_REQUEST_LIMIT).decode())
    if "is_program" in request:
        _serve_program(request, channel, printer)
        return program
    try:
        if "packed" in request:
            program = Program.unpack(request["packed"])
        elif "code" in request:
            program, entry = program_type.compile(request["code"], request["name"])
            packed = program.pack()
            channel.send(_frame(["compiled", packed if len(packed) < request["packed_limit"] else None]))
        assert program
        is_call = "arguments" in request
        reply = _call(program, request, channel) if is_call else _frame(_describe(program, entry))
    except Refused as refused:
        reply = _frame(["refused", refused.mistakes[:100]])
    except MemoryError:
        reply = b'["exhausted","memory"]'  # There may be no memory left to encode it.
    if printer.pending:
        printer.flush()
    if program and program.has_threads_left():
        channel.send(_frame(["retire"]))
    channel.send(reply)
    return program


def _serve_program(request: dict[str, Any], channel: Channel, printer: Printer) -> None:
    ask = functools.partial(_ask, channel)
    try:
        reply = _frame(run_program(request, ask, lambda message: channel.send(_frame(message))))
    except Refused as refused:
        reply = _frame(["refused", refused.mistakes[:100]])
    except MemoryError:
        reply = b'["exhausted","memory"]'
    printer.flush()
    channel.send(reply)


def _ask(channel: Channel, service: str, request: Any) -> Message:
    """Send one of the Context's requests to the server, and wait for the answer."""
    answer = json.loads(channel.ask(_frame(["ask", service, request]), _REQUEST_LIMIT))
    return list(unpack(answer[1]) if answer[0] == "with_files" else answer)


def _call(program: Program, request: dict[str, Any], channel: Channel) -> bytes:
    """Run the tool, and return the frame that tells the server how it ended."""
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
        if context_parameters := request["context_parameters"]:
            context = connect(Context(**request["context"]), functools.partial(_ask, channel))
            arguments |= dict.fromkeys(context_parameters, context)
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
            return _frame(
                ["raised", str(error.code), str(error.message), retry, program.format_traceback(error)]
            )
        return _frame(["crashed", summarize_error(error), program.format_traceback(error)])
    except BaseException as error:
        return _frame(["crashed", summarize_error(error), program.format_traceback(error)])


def _describe(program: Program, entry: FunctionNode) -> Message:
    """Load the code, and return the message that describes its entry. Raises Refused."""
    try:
        namespace = program.load()
        function = namespace[entry.name]
        described = describe(function, functools.partial(evaluate, namespace=namespace))
        options = to_json(getattr(function, OPTIONS_ATTRIBUTE, {}), 2)
    except MemoryError:
        raise
    except BaseException as error:
        frames = program.tool_frames(error)
        line = frames[-1].line if frames else entry.lineno
        summary = summarize_error(error)
        message = f"Loading the code raised {summary}"
        # Python raises a plain TypeError for `Annotated[str, {...}] | None`, so only its text identifies it.
        if "unhashable type: 'dict'" in summary:
            message += ". Put `| None` inside: Annotated[str | None, {...}]."
        raise Refused([CodeMistake(line, message)]) from None
    lines = {node.arg: node.lineno for node in ast.walk(entry.args) if isinstance(node, ast.arg)}
    mistakes = described.pop("mistakes")
    if mistakes:
        raise Refused(
            [
                CodeMistake(lines.get(name, entry.lineno), f"Parameter {name}: {reason}.")
                for name, reason in mistakes.items()
            ]
        )
    streams = inspect.isgeneratorfunction(inspect.unwrap(function))
    return ["described", {**described, "options": options, "line": entry.lineno, "streams": streams}]
