"""Checks and runs a program that a model wrote, inside a worker that serves nothing else.

A program is a script, under the same guards as stored code. Before each top-level statement it reports the line
as a "chunk", so that the server knows how far it came even if the worker is killed.
"""

import ast
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from executor.sandbox.program import FILENAME, Program, Refused, summarize_error
from executor.sandbox.runtime_guards import BUILTINS, MODULE_NAME
from executor.sandbox.transformer import DATACLASS_MARKERS, CodeMistake
from executor.sdk.authoring import ToolError
from executor.sdk.file_arguments import inlined
from executor.sdk.results import NotJSON, to_json

Message = list[Any]

# Programs may not write names of this form, so neither can be read or replaced.
_RESULT = "_result_"
_REACHED = "_reached_"
_FENCE = re.compile(r"^[ \t]*(```|~~~)", re.MULTILINE)
_JSON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
_ENVIRONMENT_ADVICE = re.compile(r"Add .* to an environment, and choose that environment for this tool\.")
_NO_ASYNC = "Leave out async and await. tools.NAME(...) waits for the tool, and returns its result."
# The guards' advice is written for the author of a tool.
_REWORDINGS = {
    "Grant it a connection, and use context.http.": "Call a tool.",
    "Grant a connection, and use context.sql.": "Call a tool.",
    "Take what it needs as arguments.": "Call a tool.",
    "Take the content as an argument;": "Call a tool for the content;",
    "Assign it first, or make it a parameter.": "Assign it first.",
    "Add a parameter to the function.": "Write the value in the program.",
    "Return a value, or raise ToolError.": "Put the remaining steps under an if, or raise ToolError.",
    "; its output is shown in the console": "",
    "; its output goes to the audit record": "",
    " without an environment": "",
    "A tool has": "A program has",
    "Stored code": "A program",
    "stored code": "a program",
}


class _Tools:
    """The program's `tools`. Any name gives a function, since only the server knows which tools exist."""

    def __init__(self, ask: Callable[[str, Any], Message], nesting: int, max_bytes: int) -> None:
        self._ask = ask
        self._nesting = nesting
        self._max_bytes = max_bytes
        self._calls = 0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(f"A tool's name starts with a letter, so there is no tools.{name}.")
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if not isinstance(name, str):
            raise TypeError(f'tools[...] takes a name, as in tools["add"], not a {type(name).__name__}.')
        return lambda *positional, **arguments: self._call(name, arguments, len(positional))

    def __iter__(self) -> Iterator[str]:
        raise TypeError("A program cannot list the tools. Find them with search_tools.")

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
        return contents[0]


def run_program(
    request: dict[str, Any], ask: Callable[[str, Any], Message], send: Callable[[Message], None]
) -> Message:
    """Return the message that tells the server how the program ended. Raises Refused if it cannot start."""
    code = _compile(request["code"])
    # dataclasses looks a class's module up by name.
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    namespace = vars(module)
    namespace |= DATACLASS_MARKERS | {
        "__builtins__": BUILTINS,
        "tools": _Tools(ask, request["nesting"], request["max_argument_bytes"]),
        _REACHED: lambda line: send(["chunk", line]),
        _RESULT: None,
    }
    try:
        exec(code, namespace)
        return ["result", to_json(namespace[_RESULT], request["nesting"])]
    except MemoryError:
        raise
    except RecursionError:
        return ["exhausted", "recursion"]
    except NotJSON as error:
        return ["not_json", str(error)]
    except BaseException as error:
        return _uncaught(error)


def _uncaught(error: BaseException) -> Message:
    lines = _program_lines(traceback.walk_tb(error.__traceback__))
    line = lines[-1] if lines else None
    if isinstance(error, ToolError):
        fields = vars(error)
        if "_call_index" in fields:
            return ["call_failed", line, fields["_call_index"]]
        return ["raised", line, str(fields.get("code")), str(fields.get("message", error))]
    summary = _reworded(summarize_error(error))
    if isinstance(error, AttributeError) and type(error.obj) is dict:
        summary += f'. A result is plain JSON, so write ["{error.name}"] in place of .{error.name}'
    return ["crashed", line, summary]


def _program_lines(frames: Iterable[tuple[FrameType, int]]) -> list[int]:
    return [line for frame, line in frames if frame.f_code.co_filename == FILENAME]


def _compile(source: str) -> CodeType:
    try:
        tree = ast.parse(source, FILENAME)
        if mistakes := list(_habit_mistakes(tree)):
            raise Refused(mistakes)
        mistakes, _ = Program.check(tree, f"{source}\n\ntools = None")
        if mistakes:
            raise Refused([CodeMistake(line, _reworded(message)) for line, message in mistakes])
        return compile(_instrumented(tree), FILENAME, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise Refused([_syntax_mistake(error, source)]) from None
    except RecursionError:
        message = "An expression is nested too deeply. Split it into several statements."
        raise Refused([CodeMistake(1, message)]) from None


def _syntax_mistake(error: SyntaxError, source: str) -> CodeMistake:
    line = error.lineno or 1
    text = "".join(source.split("\n")[line - 1 : line])
    message = f"{error.msg[0].upper()}{error.msg[1:].rstrip('.')}."
    if _FENCE.match(text):
        message = "Send only the Python, without the Markdown code fence around it."
    elif error.msg == "'return' outside function":
        message = "Leave out return. The value of the program's last expression is its result."
    elif "\\n" in text and "line continuation" in error.msg:
        message = "The code holds a backslash and an n where a line break belongs. Escape it only once."
    elif re.search(r"[(,]\s*(from|in|class|import|is|for|global|lambda|async|\w+(-\w+)+)\s*=(?!=)", text):
        message += ' Pass an argument whose name is no Python identifier as **{"name": value}.'
    return CodeMistake(line, message)


def _habit_mistakes(tree: ast.Module) -> Iterator[CodeMistake]:
    """Find what models write out of habit from other sandboxes and languages."""
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        match node:
            case ast.Await() | ast.AsyncFunctionDef() | ast.AsyncFor() | ast.AsyncWith():
                yield CodeMistake(node.lineno, _NO_ASYNC)
            case ast.Import(names=[ast.alias(name="tools"), *_]) | ast.ImportFrom(module="tools"):
                yield CodeMistake(node.lineno, "Leave out this import. Just write tools.NAME(...).")
            case ast.Name(id=name) if name in _JSON_CONSTANTS and name not in bound:
                yield CodeMistake(node.lineno, f"Python spells {name} as {_JSON_CONSTANTS[name]}.")
            case ast.BinOp(left=ast.Attribute(value=ast.Name(id="tools")), op=ast.Sub()) if (
                "tools" not in bound
            ):
                yield CodeMistake(node.lineno, 'Call a tool whose name has a hyphen as tools["a-name"](...).')


def _instrumented(tree: ast.Module) -> ast.Module:
    """Make each top-level statement report its line, and keep the value of a final expression."""
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        tree.body[-1] = ast.copy_location(ast.Assign([ast.Name(_RESULT, ast.Store())], last.value), last)
    body: list[ast.stmt] = []
    for statement in tree.body:
        # Only a docstring may come before `from __future__`.
        is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not (is_constant or isinstance(statement, ast.ImportFrom)):
            report = ast.Call(ast.Name(_REACHED, ast.Load()), [ast.Constant(statement.lineno)], [])
            body.append(ast.copy_location(ast.Expr(report), statement))
        body.append(statement)
    tree.body = body
    return ast.fix_missing_locations(tree)


def _reworded(message: str) -> str:
    if undefined := re.match(r"(\w+) is not defined\. (?!Write import)", message):
        message += f" If it is a tool, write tools.{undefined[1]}(...)."
    for old, new in _REWORDINGS.items():
        message = message.replace(old, new)
    return _ENVIRONMENT_ADVICE.sub("A program has no packages. Use the standard modules, or a tool.", message)
