"""Runs a program that a model wrote, inside a worker that serves nothing else.

A program is a script, under the same guards as stored code. It reports each line as a "chunk" on first reaching
it, so that the server knows how far it came even if the worker is killed.
"""

import itertools
import json
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any, NoReturn

from executor.sandbox.code_mode_compiler import REACHED, RESULT, compile_program, reworded
from executor.sandbox.names import MODULE_NAME
from executor.sandbox.program import FILENAME, summarize_error
from executor.sandbox.runtime_guards import BUILTINS
from executor.sandbox.transformer import DATACLASS_MARKERS
from executor.sdk.authoring import ToolError
from executor.sdk.file_arguments import inlined
from executor.sdk.results import NotJSON, to_json

Message = list[Any]

_MAX_KEYS_NAMED = 20


class _ReachedLines(dict[int, None]):
    """Reports a line the first time that it is looked up."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send

    def __missing__(self, line: int) -> None:
        self[line] = None
        self.report(line)

    def report(self, line: int | None) -> None:
        if line:
            self.send(["chunk", line])


class _Tools:
    """The program's `tools`. Any name gives a function, since only the server knows which tools exist."""

    def __init__(self, ask: Callable[[str, Any], Message], nesting: int, max_bytes: int) -> None:
        self._ask = ask
        self._nesting = nesting
        self._max_bytes = max_bytes
        self._calls = 0
        self._last_result = ""  # This describes it.

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(f"A tool's name starts with a letter, so there is no tools.{name}.")
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if not isinstance(name, str):
            raise TypeError(f'tools[...] takes a name, as in tools["add"], not a {type(name).__name__}.')
        return lambda *positional, **arguments: self._call(name, arguments, len(positional))

    def __iter__(self) -> NoReturn:
        raise TypeError("A program cannot list the tools. Find them with search_tools.")

    def __contains__(self, name: object) -> NoReturn:
        self.__iter__()

    def _call(self, name: str, arguments: dict[str, Any], positional: int) -> Any:
        try:
            values = inlined(to_json(arguments, self._nesting))
        except NotJSON as error:
            raise TypeError(f"An argument of {name} cannot be sent as JSON: {error}.") from None
        text = json.dumps(values, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode("utf-8", "backslashreplace")) > self._max_bytes:
            raise ValueError(f"The arguments of {name} are larger than {self._max_bytes:,} bytes of JSON.")
        line = _program_lines(traceback.walk_stack(sys._getframe()))[0]
        outcome, *contents = self._ask("call", [name, values, positional, line])
        self._calls += 1
        if outcome == "raised":
            raised = ToolError(*contents)
            vars(raised)["_call_index"] = self._calls - 1
            raise raised
        self._last_result = f"The last result, from {name}, was {_shape_of(contents[0])}"
        return contents[0]


def _shape_of(value: Any) -> str:
    if isinstance(value, dict) and value:
        keys = [repr(key[:50]) for key in itertools.islice(value, _MAX_KEYS_NAMED)]
        return f"a dict with the keys {', '.join(keys)}{' and more' if len(value) > len(keys) else ''}"
    if isinstance(value, list) and value:
        return f"a list whose first item is {_shape_of(value[0])}"
    if isinstance(value, dict | list):
        return f"an empty {type(value).__name__}"
    return "None" if value is None else f"of type {type(value).__name__}"


def run_program(
    request: dict[str, Any], ask: Callable[[str, Any], Message], send: Callable[[Message], None]
) -> Message:
    """Return the message that tells the server how the program ended. Raises Refused if it cannot start."""
    code, last_line = compile_program(request["code"])
    tools = _Tools(ask, request["nesting"], request["max_argument_bytes"])
    lines = _ReachedLines(send)
    # dataclasses looks a class's module up by name.
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    namespace = vars(module)
    namespace |= DATACLASS_MARKERS | {"__builtins__": BUILTINS, "tools": tools, REACHED: lines, RESULT: None}
    try:
        exec(code, namespace)
        lines.report(last_line)
        return ["result", to_json(namespace[RESULT], request["nesting"])]
    except MemoryError as error:
        # Reporting the line takes a little memory.
        namespace.clear()
        traceback.clear_frames(error.__traceback__)
        lines.report(_line_of(error))
        raise
    except RecursionError as error:
        lines.report(_line_of(error))
        return ["exhausted", "recursion"]
    except NotJSON as error:
        return ["not_json", str(error)]
    except BaseException as error:
        lines.report(_line_of(error))
        return _uncaught(error, tools._last_result)


def _uncaught(error: BaseException, last_result: str) -> Message:
    # A program can set a private attribute only on an object of its own class.
    if type(error) is ToolError and "_call_index" in vars(error):
        return ["call_failed", vars(error)["_call_index"]]
    sentences = [reworded(summarize_error(error))]
    if isinstance(error, AttributeError) and type(error.obj) is dict:
        sentences.append(f'A result is plain JSON, so write ["{error.name}"] in place of .{error.name}')
    if last_result and isinstance(error, LookupError | TypeError | AttributeError):
        sentences.append(last_result)  # Without a result's schema, a model has to guess its shape.
    return ["crashed", ". ".join(sentence.removesuffix(".") for sentence in sentences)]


def _line_of(error: BaseException) -> int | None:
    lines = _program_lines(traceback.walk_tb(error.__traceback__))
    return lines[-1] if lines else None


def _program_lines(frames: Iterable[tuple[FrameType, int]]) -> list[int]:
    return [line for frame, line in frames if frame.f_code.co_filename == FILENAME]
