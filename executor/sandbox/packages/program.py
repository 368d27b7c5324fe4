"""Stored code in an environment. It is plain Python, since a package such as pandas would run text for it anyway."""

import ast
import builtins
import gc
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from executor.sandbox import modules, worker
from executor.sandbox.frames import Channel
from executor.sandbox.names import MODULE_NAME
from executor.sandbox.package_names import package_for
from executor.sandbox.packages import libraries
from executor.sandbox.program import FunctionNode, Program, Refused, undefined_names
from executor.sandbox.runtime_guards import BUILTINS
from executor.sandbox.transformer import CodeMistake
from executor.sdk import pydantic_types

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


def serve(channel: Channel) -> None:
    worker.serve(channel, PackageProgram)


def _is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.modules or importlib.util.find_spec(top) is not None


def _is_stand_in(module: str) -> bool:
    """A tool keeps the `Field` of plain stored code when it moves to an environment without Pydantic."""
    return module == "toolcrib" or (module == "pydantic" and not _is_installed(module))


def _import(name: str, *arguments: Any, **options: Any) -> Any:
    return modules.facade_of(name) if _is_stand_in(name) else __import__(name, *arguments, **options)


class PackageProgram(Program):
    # The names that need no import stay. So does `_getattr_`, which quoted annotations are compiled to call.
    builtins = BUILTINS | vars(builtins) | {"__import__": _import, "_getattr_": getattr}
    module_count = 0

    @classmethod
    def check(cls, tree: ast.Module, source: str) -> tuple[list[CodeMistake], set[str]]:
        mistakes = undefined_names(tree, source, cls.builtins) + list(_import_mistakes(tree))
        # A package may use these modules for the tool, so their state is always reset.
        return mistakes, {"random", "decimal", "calendar", "csv"}

    @classmethod
    def compile(cls, source: str, tool_name: str) -> tuple[Program, FunctionNode]:
        program, entry = super().compile(source, tool_name)
        if isinstance(entry, ast.AsyncFunctionDef):
            message = "The tool's function cannot be async. Write a plain def, which may call asyncio.run."
            raise Refused([CodeMistake(entry.lineno, message)])
        return program, entry

    def load(self) -> dict[str, Any]:
        os.chdir(os.environ["TMPDIR"])
        sys.stderr = sys.stdout  # Otherwise what the code logs would be lost, and count as written to disk.
        libraries.reset()
        pydantic_types.forget_types()
        self._free_earlier_calls()
        return super().load()

    def _free_earlier_calls(self) -> None:
        """Globals and figures hold cycles, and until those are collected they count against the memory limit."""
        sys.modules.pop(MODULE_NAME, None)
        gc.collect()
        if len(sys.modules) > self.module_count:  # Later collections need not walk through a late import.
            self.module_count = len(sys.modules)
            gc.freeze()

    def reset_csv_dialects(self) -> None:
        """They are kept, because a package registers its own only once, when it is imported."""

    def has_threads_left(self) -> bool:
        """Such a thread could print into the next call. A library's native threads do not count."""
        return sum(not isinstance(thread, threading._DummyThread) for thread in threading.enumerate()) > 1


def _import_mistakes(tree: ast.Module) -> Iterator[CodeMistake]:
    optional = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and any(map(_catches_import_errors, node.handlers))
        for statement in node.body
        for inner in ast.walk(statement)
    }
    for node in ast.walk(tree):
        if node in optional:
            continue
        if isinstance(node, ast.Import):
            for alias in node.names:
                if not _is_stand_in(alias.name) and not _is_installed(alias.name):
                    yield CodeMistake(alias.lineno, _missing_package_message(alias.name))
        elif isinstance(node, ast.ImportFrom) and (message := _import_from_message(node)):
            yield CodeMistake(node.lineno, message)


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    caught = ast.walk(handler.type) if handler.type else ()
    return any(isinstance(node, ast.Name) and node.id in _IMPORT_ERRORS for node in caught)


def _import_from_message(node: ast.ImportFrom) -> str | None:
    if node.level or not node.module:
        return "A tool is a single file, so it has no relative imports."
    if not _is_stand_in(node.module):
        return None if _is_installed(node.module) else _missing_package_message(node.module)
    lacking = [alias.name for alias in node.names if not modules.has_member(node.module, alias.name)]
    if lacking and node.module == "toolcrib":
        return modules.missing_member_message(node.module, lacking[0])
    return _missing_package_message(node.module) if lacking else None


def _missing_package_message(module: str) -> str:
    top = module.partition(".")[0]
    if top == "toolcrib":
        return f"{module} is not available in stored code. Import from toolcrib itself."
    advice = modules.NO_NETWORK if top in modules.NETWORK_MODULES else f"Add {package_for(top)} to it."
    return f"{top} is not in the environment {libraries.environment_name}. {advice}"
