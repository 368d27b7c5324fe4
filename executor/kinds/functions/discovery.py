"""Finds the function tools in the modules that TOOLCRIB_TOOL_MODULES names."""

import functools
import hashlib
import importlib
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from executor.core.config import config
from executor.core.errors import Failure
from executor.kinds.signature_checks import Signature
from executor.sdk.authoring import OPTIONS_ATTRIBUTE, Tool
from executor.sdk.signatures.schema import describe


@dataclass(eq=False)
class Function:
    name: str
    source: Any  # This is a function decorated with @tool, or a subclass of Tool.
    options: dict[str, Any]

    def instantiate(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.source().run if isinstance(self.source, type) else self.source
        return function

    def evaluate(self, annotation: str) -> Any:
        """Resolves an annotation that is a string, in the function's own module."""
        return eval(annotation, vars(sys.modules[self.source.__module__]))

    @property
    def qualified_name(self) -> str:
        return f"{self.source.__module__}:{self.source.__qualname__}"

    @functools.cached_property
    def spec(self) -> dict[str, str]:
        # The whole module is hashed, since a function's helpers and constants decide its results too.
        path = getattr(sys.modules[self.source.__module__], "__file__", None)
        text = Path(path).read_bytes().replace(b"\r\n", b"\n") if path else b""
        return {"function": self.qualified_name, "source_hash": hashlib.sha256(text).hexdigest()}

    @functools.cached_property
    def signature(self) -> Signature:
        function = self.instantiate()
        described = describe(function, self.evaluate)
        description = described["description"]
        if isinstance(self.source, type) and not description:
            description = inspect.cleandoc(self.source.__doc__ or "")
        inner = inspect.unwrap(function)
        return Signature(
            description=description,
            parameters=described["parameters"],
            context_parameters=described["context_parameters"],
            options=self.options,
            streams=inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner),
            unsupported=described["mistakes"],
        )


def _import_with_submodules(name: str) -> Iterator[ModuleType]:
    try:
        module = importlib.import_module(name)
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if "importlib" in last.filename else f" ({last.filename}, line {last.lineno})"
        message = f"TOOLCRIB_TOOL_MODULES: importing {name} raised {type(error).__name__}: {error}{where}"
        raise Failure("invalid_definition", message) from error
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if child.name != "__main__":
            yield from _import_with_submodules(f"{name}.{child.name}")


def _as_function(member: Any) -> Function | None:
    """None unless this member of a module is a tool."""
    if isinstance(member, type) and issubclass(member, Tool) and not inspect.isabstract(member):
        options = {"description": member.description, "effect": member.effect}
        return Function(member.tool_name(), member, options)
    if callable(member) and (options := inspect.getattr_static(member, OPTIONS_ATTRIBUTE, None)):
        return Function(options["name"] or member.__name__, member, options)
    return None


@functools.cache
def functions() -> dict[str, Function]:
    """Every function tool, by name. The modules are imported on the first call."""
    names = config.tool_modules.replace(",", " ").split()
    if names and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    by_name: dict[str, Function] = {}
    for module in [module for name in names for module in _import_with_submodules(name)]:
        for function in filter(None, map(_as_function, list(vars(module).values()))):
            first = by_name.setdefault(function.name, function)
            if first.source is not function.source:
                raise Failure(
                    "conflict",
                    f"Two tools are named {function.name}: {first.qualified_name} and {function.qualified_name}.",
                )
            _ = first.spec  # This hashes the file now, while it is still what was imported.
    return by_name
