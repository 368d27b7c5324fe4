"""Stored code, checked and compiled, inside a worker."""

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
from typing import Any

from executor.sandbox import names
from executor.sandbox.modules import MODULES, missing_member
from executor.sandbox.runtime_guards import BUILTINS, MODULE_NAME
from executor.sandbox.transformer import DATACLASS_MARKERS, Policy

FILENAME = "<tool>"
_DECIMAL_DEFAULTS, _CSV_FIELD_LIMIT = decimal.Context(), csv.field_size_limit()
Mistakes = list[tuple[int, str]]
Entry = ast.FunctionDef | ast.AsyncFunctionDef


class Refused(Exception):
    def __init__(self, mistakes: Mistakes) -> None:
        self.mistakes = sorted(set(mistakes))


@dataclass
class Program:
    source: str
    code: CodeType
    entry_name: str
    imported: set[str]

    @classmethod
    def compile(cls, source: str, tool_name: str) -> tuple["Program", Entry]:
        try:
            tree = ast.parse(source, FILENAME)
            mistakes = _undefined_names(tree, source) + _missing_module_members(tree)
            entries = _entry_candidates(tree, tool_name)
            policy = Policy()
            tree = policy.visit(tree)
            if mistakes := mistakes + policy.mistakes + _entry_mistakes(entries, tool_name):
                raise Refused(mistakes)
            code = compile(tree, FILENAME, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise Refused([(error.lineno or 1, f"{error.msg[0].upper()}{error.msg[1:]}.")]) from None
        except RecursionError:
            raise Refused(
                [(1, "An expression is nested too deeply. Split it into several statements.")]
            ) from None
        return cls(source, code, entries[0].name, policy.imported), entries[0]

    def packed(self) -> str:
        """For other workers of this tool, which then need not compile it."""
        return marshal.dumps((self.source, self.code, self.entry_name, self.imported)).hex()

    @classmethod
    def unpack(cls, packed: str) -> "Program":
        return cls(*marshal.loads(bytes.fromhex(packed)))

    def load(self) -> dict[str, Any]:
        """Run the top level in new globals, so that no call sees what another left behind."""
        if "random" in self.imported:
            random.seed()
        if "decimal" in self.imported:
            for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps"):
                setattr(decimal.DefaultContext, name, getattr(_DECIMAL_DEFAULTS, name))
            decimal.setcontext(decimal.Context())
        if "calendar" in self.imported:
            calendar.setfirstweekday(calendar.MONDAY)
        if "csv" in self.imported:
            csv.field_size_limit(_CSV_FIELD_LIMIT)
        # dataclasses looks a class's module up by name.
        module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
        namespace = vars(module)
        namespace["__builtins__"] = BUILTINS
        if "__future__" in self.imported:
            namespace |= DATACLASS_MARKERS
        exec(self.code, namespace)
        return namespace

    def frames_of(self, error: BaseException) -> list[tuple[int, str]]:
        """The line and function of each step of a traceback that lies in this code."""
        steps = traceback.walk_tb(error.__traceback__)
        return [(line, frame.f_code.co_name) for frame, line in steps if frame.f_code.co_filename == FILENAME]

    def traceback_of(self, error: BaseException) -> str:
        lines = self.source.split("\n")
        steps = [
            f"line {line}, in {function}\n    {lines[line - 1].strip()[:200]}\n"
            for line, function in self.frames_of(error)[-20:]
        ]
        return "".join(steps) + summary_of(error)


def summary_of(error: BaseException) -> str:
    try:
        text = str(error)[:4000]
    except Exception:  # The tool's own __str__ failed.
        text = ""
    return type(error).__name__ + (f": {text}" if text else "")


def evaluate(annotation: str, namespace: dict[str, Any]) -> Any:
    """A quoted annotation is stored code too, and passes the same policy."""
    policy = Policy()
    tree = policy.visit(ast.parse(annotation.strip(), FILENAME, "eval"))
    if policy.mistakes:
        raise TypeError(policy.mistakes[0][1])
    return eval(compile(tree, "<annotation>", "eval", dont_inherit=True), namespace)


def _is_marked(function: Entry) -> bool:
    decorators = (item.func if isinstance(item, ast.Call) else item for item in function.decorator_list)
    return any(ast.unparse(decorator) in ("tool", "toolcrib.tool") for decorator in decorators)


def _entry_candidates(tree: ast.Module, tool_name: str) -> list[Entry]:
    by_name = {node.name: node for node in tree.body if isinstance(node, Entry)}
    functions = list(by_name.values())
    return (
        [function for function in functions if _is_marked(function)]
        or [function for function in functions if function.name == tool_name.replace("-", "_")]
        or [function for function in functions if function.name == "run"]
        or [function for function in functions if function.name[0] != "_"]
        or functions
    )


def _entry_mistakes(entries: list[Entry], tool_name: str) -> Mistakes:
    name = tool_name.replace("-", "_")
    if not entries:
        return [(1, f"The code defines no function. Write def {name}(...): at the top level.")]
    if len(entries) == 1:
        return []
    listed = ", ".join(entry.name for entry in entries)
    return [
        (entries[0].lineno, f"Which of {listed} is the tool? Mark one alone with @tool, or name it {name}.")
    ]


def _scopes(scope: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield scope
    for child in scope.get_children():
        yield from _scopes(child)


def _undefined_names(tree: ast.Module, source: str) -> Mistakes:
    top = symtable.symtable(source, FILENAME, "exec")
    defined, used = set(BUILTINS), set()
    for scope in _scopes(top):
        for symbol in scope.get_symbols():
            if scope is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    defined.add(symbol.get_name())
                else:
                    used.add(symbol.get_name())
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree)):
        return []  # The star is refused, and would explain every other name.
    missing = {name for name in used - defined if not names.is_reserved(name)}
    lines: dict[str, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in missing:
            lines[node.id] = min(node.lineno, lines.get(node.id, node.lineno))
    return [(line, _undefined(name, defined)) for name, line in list(lines.items())[:100]]


def _undefined(name: str, defined: set[str]) -> str:
    if name in names.MISSING_BUILTINS:
        return f"{name} is not available in stored code. {names.MISSING_BUILTINS[name]}"
    homes = [module for module, facade in MODULES.items() if name in vars(facade)]
    close = difflib.get_close_matches(name, defined, 1, 0.75)
    if name in MODULES:
        advice = f"Write import {name}."
    elif close:
        advice = f"Did you mean {close[0]}?"
    else:
        advice = (
            f"Write from {homes[0]} import {name}." if homes else "Assign it first, or make it a parameter."
        )
    return f"{name} is not defined. {advice}"


def _missing_module_members(tree: ast.Module) -> Mistakes:
    """Finds `operator.attrgetter` and the like now, rather than on the first call that reaches it."""
    nodes = list(ast.walk(tree))
    modules = {
        alias.asname or alias.name.partition(".")[0]: alias.name
        if alias.asname
        else alias.name.partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name in MODULES
    }
    for node in nodes:
        if isinstance(node, ast.arg):
            modules.pop(node.arg, None)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            modules.pop(node.id, None)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                modules.pop(alias.asname or alias.name, None)
    return [
        (node.lineno, missing_member(module, node.attr))
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and (module := modules.get(node.value.id))
        and not names.is_reserved(node.attr)
        and (node.attr[0] == "_" or node.attr not in vars(MODULES[module]))
    ]
