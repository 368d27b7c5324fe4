"""Finds the function tools in the modules that TOOLCRIB_TOOL_MODULES names."""

import functools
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
from executor.kinds.functions.source_hash import source_hash
from executor.kinds.signature_checks import Signature
from executor.sdk.authoring import OPTIONS_ATTRIBUTE, Tool
from executor.sdk.signatures.schema import describe


@dataclass(eq=False)
class Function:
    name: str
    source: Any  # This is a function decorated with @tool, or a subclass of Tool.
    options: dict[str, Any]
    found_in: str  # The name of a module that has it as a member.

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
        # Whole modules are hashed, since a function's helpers and constants decide its results too.
        home = self.source.__module__
        is_member = any(member is self.source for member in vars(sys.modules[home]).values())
        # A function that a factory made also depends on the module that called the factory.
        makers = [] if is_member else [self.found_in]
        return {"function": self.qualified_name, "source_hash": source_hash(home, makers, _tool_modules())}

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
            aliases=described["aliases"],
        )


def _tool_modules() -> list[str]:
    return config.tool_modules.replace(",", " ").split()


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


def _as_function(member: Any, module: ModuleType) -> Function | None:
    """None unless this member of a module is a tool."""
    if isinstance(member, type) and issubclass(member, Tool) and not inspect.isabstract(member):
        options = {"description": member.description, "effect": member.effect}
        return Function(member.tool_name(), member, options, module.__name__)
    if callable(member) and (options := inspect.getattr_static(member, OPTIONS_ATTRIBUTE, None)):
        return Function(options["name"] or member.__name__, member, options, module.__name__)
    return None


@functools.cache
def functions() -> dict[str, Function]:
    """Every function tool, by name. The modules are imported on the first call."""
    names = _tool_modules()
    if names and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    by_name: dict[str, Function] = {}
    for module in [module for name in names for module in _import_with_submodules(name)]:
        for function in filter(
            None, [_as_function(member, module) for member in list(vars(module).values())]
        ):
            first = by_name.setdefault(function.name, function)
            if first.source is not function.source:
                raise Failure(
                    "conflict",
                    f"Two tools are named {function.name}: {first.qualified_name} and {function.qualified_name}.",
                )
            _ = first.spec  # This hashes the files now, while they are still what was imported.
    return by_name
