"""Checks, compiles and loads stored code, inside a worker."""

import ast
import calendar
import csv
import decimal
import difflib
import marshal
import random
import symtable
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any, ClassVar, NamedTuple

from executor.sandbox import library_guards, names
from executor.sandbox.modules import MODULES, PRELOADED, has_member, missing_member_message
from executor.sandbox.names import MODULE_NAME
from executor.sandbox.runtime_guards import BUILTINS
from executor.sandbox.transformer import DATACLASS_MARKERS, CodeMistake, GuardingTransformer

FILENAME = "<tool>"
_DECIMAL_DEFAULTS = [
    (context, context.copy())
    for context in (decimal.DefaultContext, decimal.BasicContext, decimal.ExtendedContext)
]
_CSV_DIALECTS: dict[str, Any] = {name: csv.get_dialect(name) for name in csv.list_dialects()}
_CSV_FIELD_LIMIT = csv.field_size_limit()

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


class Refused(Exception):
    """The code cannot be used as a tool."""

    def __init__(self, mistakes: list[CodeMistake]) -> None:
        self.mistakes = sorted(set(mistakes))


class TracebackFrame(NamedTuple):
    line: int
    function: str


@dataclass
class Program:
    """Compiled stored code. Its entry is the function that a call runs."""

    source: str
    code: CodeType
    entry_name: str
    imported: set[str]
    builtins: ClassVar[dict[str, Any]] = BUILTINS

    @classmethod
    def compile(cls, source: str, tool_name: str) -> tuple["Program", FunctionNode]:
        """Return the program and the syntax of its entry, or raise Refused with every mistake in the code."""
        try:
            tree = ast.parse(source, FILENAME)
            entries = _entry_candidates(tree, tool_name)
            mistakes, imported = cls.check(tree, source)
            if mistakes := mistakes + _entry_mistakes(entries, tool_name):
                raise Refused(mistakes)
            code = compile(tree, FILENAME, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise Refused(
                [CodeMistake(error.lineno or 1, f"{error.msg[0].upper()}{error.msg[1:]}.")]
            ) from None
        except RecursionError:
            raise Refused(
                [CodeMistake(1, "An expression is nested too deeply. Split it into several statements.")]
            ) from None
        return cls(source, code, entries[0].name, imported), entries[0]

    @classmethod
    def check(cls, tree: ast.Module, source: str) -> tuple[list[CodeMistake], set[str]]:
        """Add the guards to the tree. Return its mistakes, and the modules that it imports."""
        mistakes = undefined_names(tree, source, BUILTINS) + _missing_module_members(tree)
        transformer = GuardingTransformer()
        transformer.visit(tree)
        return mistakes + transformer.mistakes, transformer.imported

    def pack(self) -> str:
        """Return the program as text, so that other workers of this tool need not compile it."""
        return marshal.dumps((self.source, self.code, self.entry_name, self.imported)).hex()

    @classmethod
    def unpack(cls, packed: str) -> "Program":
        return cls(*marshal.loads(bytes.fromhex(packed)))

    def load(self) -> dict[str, Any]:
        """Run the top level in new globals, and return them.

        It also resets the settings of the modules that the code imports. Other objects of theirs keep any change.
        """
        library_guards.restore_tables()
        if "random" in self.imported:
            random.seed()
        if "decimal" in self.imported:
            for context, defaults in _DECIMAL_DEFAULTS:
                for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps", "flags"):
                    setattr(context, name, getattr(defaults, name))
            decimal.setcontext(decimal.Context())
        if "calendar" in self.imported:
            calendar.setfirstweekday(calendar.MONDAY)
        if "csv" in self.imported:
            csv.field_size_limit(_CSV_FIELD_LIMIT)
            self.reset_csv_dialects()
        # dataclasses looks a class's module up by name.
        module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
        namespace = vars(module)
        namespace["__builtins__"] = self.builtins
        if "__future__" in self.imported:
            namespace |= DATACLASS_MARKERS
        exec(self.code, namespace)
        return namespace

    def reset_csv_dialects(self) -> None:
        for name in csv.list_dialects():
            csv.unregister_dialect(name)
        for name, dialect in _CSV_DIALECTS.items():
            csv.register_dialect(name, dialect)

    def has_threads_left(self) -> bool:
        return False

    def tool_frames(self, error: BaseException) -> list[TracebackFrame]:
        """Return the frames of the error's traceback that lie in the stored code."""
        return [
            TracebackFrame(line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename == FILENAME
        ]

    def format_traceback(self, error: BaseException) -> str:
        lines = self.source.split("\n")
        frames = [
            f"line {line}, in {function}\n    {lines[line - 1].strip()[:200]}\n"
            for line, function in self.tool_frames(error)[-20:]
        ]
        return "".join(frames) + summarize_error(error)


def summarize_error(error: BaseException) -> str:
    try:
        text = str(error)[:4000]
    except Exception:  # The tool's own __str__ failed.
        text = ""
    return type(error).__name__ + (f": {text}" if text else "")


def evaluate(annotation: str, namespace: dict[str, Any]) -> Any:
    """Evaluate a quoted annotation. It is stored code too, so it passes through the same transformer."""
    transformer = GuardingTransformer()
    tree = transformer.visit(ast.parse(annotation.strip(), FILENAME, "eval"))
    if transformer.mistakes:
        raise TypeError(transformer.mistakes[0].message)
    return eval(compile(tree, "<annotation>", "eval", dont_inherit=True), namespace)


def _has_tool_decorator(function: FunctionNode) -> bool:
    decorators = (item.func if isinstance(item, ast.Call) else item for item in function.decorator_list)
    return any(ast.unparse(decorator) in ("tool", "toolcrib.tool") for decorator in decorators)


def _entry_candidates(tree: ast.Module, tool_name: str) -> list[FunctionNode]:
    """Return the functions that could be the tool, by the first of these rules that finds any."""
    by_name = {node.name: node for node in tree.body if isinstance(node, FunctionNode)}
    functions = list(by_name.values())
    return (
        [function for function in functions if _has_tool_decorator(function)]
        or [function for function in functions if function.name == tool_name.replace("-", "_")]
        or [function for function in functions if function.name == "run"]
        or [function for function in functions if function.name[0] != "_"]
        or functions
    )


def _entry_mistakes(entries: list[FunctionNode], tool_name: str) -> list[CodeMistake]:
    name = tool_name.replace("-", "_")
    if not entries:
        return [CodeMistake(1, f"The code defines no function. Write def {name}(...): at the top level.")]
    if len(entries) == 1:
        return []
    listed = ", ".join(entry.name for entry in entries)
    return [
        CodeMistake(
            entries[0].lineno, f"Which of {listed} is the tool? Mark one alone with @tool, or name it {name}."
        )
    ]


def _scopes(scope: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield scope
    for child in scope.get_children():
        yield from _scopes(child)


def undefined_names(tree: ast.Module, source: str, builtins: dict[str, Any]) -> list[CodeMistake]:
    top = symtable.symtable(source, FILENAME, "exec")
    defined = set(builtins)
    used = set()
    for scope in _scopes(top):
        for symbol in scope.get_symbols():
            if scope is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    defined.add(symbol.get_name())
                else:
                    used.add(symbol.get_name())
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree)):
        return []  # `import *` could be the source of any of these names.
    missing = {name for name in used - defined if not names.is_reserved(name)}
    lines: dict[str, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in missing:
            lines[node.id] = min(node.lineno, lines.get(node.id, node.lineno))
    return [
        CodeMistake(line, _undefined_name_message(name, defined)) for name, line in list(lines.items())[:100]
    ]


def _undefined_name_message(name: str, defined: set[str]) -> str:
    if name in names.MISSING_BUILTINS:
        return f"{name} is not available in stored code. {names.MISSING_BUILTINS[name]}"
    modules_with_name = [module for module, facade in PRELOADED.items() if name in vars(facade)]
    close = difflib.get_close_matches(name, defined, 1, 0.75)
    if name in MODULES:
        advice = f"Write import {name}."
    elif close:
        advice = f"Did you mean {close[0]}?"
    elif modules_with_name:
        advice = f"Write from {modules_with_name[0]} import {name}."
    else:
        advice = "Assign it first, or make it a parameter."
    return f"{name} is not defined. {advice}"


def _missing_module_members(tree: ast.Module) -> list[CodeMistake]:
    """Find uses of `operator.attrgetter` and the like, which would otherwise fail only when a call reaches them."""
    nodes = list(ast.walk(tree))
    modules = _modules_by_variable(nodes)
    return [
        CodeMistake(node.lineno, missing_member_message(module, node.attr))
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and (module := modules.get(node.value.id))
        and not names.is_reserved(node.attr)
        and not has_member(module, node.attr)
    ]


def _modules_by_variable(nodes: list[ast.AST]) -> dict[str, str]:
    """Map each variable that an import binds to its module, unless the code also binds it to something else."""
    modules = {}
    rebound: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name in MODULES:
                    package = alias.name.partition(".")[0]  # `import a.b` binds only `a`.
                    modules[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            rebound.update(alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.arg):
            rebound.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            rebound.add(node.id)
    return {variable: module for variable, module in modules.items() if variable not in rebound}
