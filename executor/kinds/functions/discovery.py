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
from executor.sdk.authoring import OPTIONS_ATTRIBUTE, Tool
from executor.sdk.signatures.schema import describe


@dataclass(eq=False)
class Function:
    name: str
    source: Any  # A marked function, or a subclass of Tool.
    options: dict[str, Any]

    def instantiate(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.source().run if isinstance(self.source, type) else self.source
        return function

    def evaluate(self, annotation: str) -> Any:
        return eval(annotation, vars(sys.modules[self.source.__module__]))

    @property
    def place(self) -> str:
        return f"{self.source.__module__}:{self.source.__qualname__}"

    @functools.cached_property
    def spec(self) -> dict[str, str]:
        # The whole module, since a function's helpers and constants decide its results too.
        path = getattr(sys.modules[self.source.__module__], "__file__", None)
        text = Path(path).read_bytes().replace(b"\r\n", b"\n") if path else b""
        return {"function": self.place, "source_hash": hashlib.sha256(text).hexdigest()}

    @functools.cached_property
    def described(self) -> dict[str, Any]:
        function = self.instantiate()
        described = describe(function, self.evaluate)
        if isinstance(self.source, type) and not described["description"]:
            described["description"] = inspect.cleandoc(self.source.__doc__ or "")
        inner = inspect.unwrap(function)
        streams = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
        return described | {"options": self.options, "streams": streams}


def _modules(name: str) -> Iterator[ModuleType]:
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
            yield from _modules(f"{name}.{child.name}")


def _as_function(member: Any) -> Function | None:
    if isinstance(member, type) and issubclass(member, Tool) and not inspect.isabstract(member):
        options = {"description": member.description, "effect": member.effect}
        return Function(member.tool_name(), member, options)
    if callable(member) and (options := inspect.getattr_static(member, OPTIONS_ATTRIBUTE, None)):
        return Function(options["name"] or member.__name__, member, options)
    return None


@functools.cache
def functions() -> dict[str, Function]:
    names = config.tool_modules.replace(",", " ").split()
    if names and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    found: dict[str, Function] = {}
    for module in [module for name in names for module in _modules(name)]:
        for function in filter(None, map(_as_function, list(vars(module).values()))):
            first = found.setdefault(function.name, function)
            if first.source is not function.source:
                raise Failure(
                    "conflict", f"Two tools are named {function.name}: {first.place} and {function.place}."
                )
            _ = first.spec  # Hashed now, while the file is still what was imported.
    return found
