"""The builtins that stored code sees, and the run-time checks on every attribute that it reads or writes."""

import builtins
import dataclasses
import re
import string
import typing
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    TracebackType,
)
from typing import Any

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

from executor.sandbox import names
from executor.sandbox.modules import Facade, facade_of, import_module

_NAMED_TUPLE_API = ("_asdict", "_replace", "_fields", "_make", "_field_defaults")
_INTERPRETER_TYPES = (ModuleType, FrameType, CodeType, TracebackType)
_ABSENT: Any = object()


def _is_defined_by_tool(subject: Any) -> bool:
    """Return whether the tool's code defined this class or function, or the class of this object."""
    if type(subject) is super:
        subject = subject.__self_class__  # type: ignore[attr-defined]
    owner = subject if issubclass(type(subject), type | FunctionType) else type(subject)
    return bool(owner.__module__ == names.MODULE_NAME)


def _check_readable(subject: Any, name: str) -> None:
    if names.is_hidden_attribute(name):
        raise AttributeError(names.refusal_message(name))
    if (
        name[:1] == "_"
        and name not in names.READABLE
        and name not in _NAMED_TUPLE_API
        and not _is_defined_by_tool(subject)
    ):
        raise AttributeError(f"{name} is private to {type(subject).__name__}. Use its public attributes.")


def read_attribute(subject: Any, name: str) -> Any:
    """The guard that the transformer puts in place of every `subject.name` that stored code reads."""
    if type(name) is not str:
        # A subclass of str could show the guard one name and getattr another.
        raise TypeError(f"An attribute's name must be a str, not {type(name).__name__}.")
    if name[:1] == "_" or name in INSPECT_ATTRIBUTES:
        if subject is object and name == "__setattr__":
            return _set_own_attribute
        _check_readable(subject, name)
    value = getattr(subject, name)
    value_type = type(value)
    # This looks at the value and not the name, because a subclass can offer str.format under any name.
    if value_type is BuiltinMethodType or value_type is MethodDescriptorType:
        return _checked_format(value) if value.__name__ in ("format", "format_map") else value
    if value_type in _INTERPRETER_TYPES or (name == "obj" and isinstance(subject, AttributeError)):
        raise AttributeError(f"{name} is not available in stored code.")
    return value


def _checked_format(method: Any) -> Any:
    """Wrap str.format or str.format_map, whose templates could otherwise read any attribute, as in
    "{0.__class__}".
    """
    bound_to = getattr(method, "__self__", None)

    def checked(*arguments: Any, **keywords: Any) -> Any:
        template = arguments[0] if bound_to is None and arguments else bound_to
        if isinstance(template, str):
            _check_template(template)
        return method(*arguments, **keywords)

    return checked


def _check_template(template: str) -> None:
    for _, field, specification, _ in string.Formatter().parse(template):
        for attribute in re.sub(r"\[[^\]]*\]", "", field or "").split(".")[1:]:
            if attribute[:1] == "_" or names.is_hidden_attribute(attribute):
                raise AttributeError(f"A format string cannot read {attribute}. Use an f-string.")
        if specification and "{" in specification:
            _check_template(specification)


def _check_writable(subject: Any, name: str) -> None:
    if names.is_reserved(name):
        raise AttributeError(names.refusal_message(name))
    if _is_defined_by_tool(subject):
        return
    is_shared_between_calls = issubclass(type(subject), type | FunctionType | Facade)
    # dataclasses and typing build source code from what their objects hold.
    if is_shared_between_calls or name[:1] == "_" or type(subject).__module__ in ("dataclasses", "typing"):
        raise AttributeError(f"Stored code cannot change {name} on {subject!r}. Use a variable of your own.")


# In the functions below, `str.__str__` turns a subclass of str into a plain str, which cannot lie to a guard.
def _getattr(subject: Any, name: str, default: Any = _ABSENT, /) -> Any:
    try:
        return read_attribute(subject, str.__str__(name))
    except AttributeError:
        if default is _ABSENT:
            raise
        return default


def _hasattr(subject: Any, name: str, /) -> bool:
    missing = object()
    return _getattr(subject, name, missing) is not missing


def _setattr(subject: Any, name: str, value: Any, /) -> None:
    name = str.__str__(name)
    _check_writable(subject, name)
    setattr(subject, name, value)


def _delattr(subject: Any, name: str, /) -> None:
    name = str.__str__(name)
    _check_writable(subject, name)
    delattr(subject, name)


class _WriteGuard:
    """Stands for `x` in `x.a = 1`, `x.a += 1` and `del x.a`."""

    __slots__ = ("subject",)

    def __init__(self, subject: Any) -> None:
        object.__setattr__(self, "subject", subject)

    def __getattribute__(self, name: str) -> Any:
        return read_attribute(object.__getattribute__(self, "subject"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        _setattr(object.__getattribute__(self, "subject"), name, value)

    def __delattr__(self, name: str) -> None:
        _delattr(object.__getattribute__(self, "subject"), name)


class _TypeStandIn(type):
    """Makes `type` work in calls, isinstance and annotations without handing out a metaclass.

    A metaclass could build a class with any special method.
    """

    def __call__(cls, subject: Any, *rest: Any) -> Any:
        if rest:
            raise TypeError("type() takes one argument in stored code. Write a class statement.")
        return cls if issubclass(type(subject), type) else type(subject)

    def __instancecheck__(cls, subject: Any) -> bool:
        return isinstance(subject, type)

    def __getitem__(cls, parameter: Any) -> Any:
        return cls


def _set_own_attribute(subject: Any, name: str, value: Any, /) -> None:
    """A checked `object.__setattr__`, which is how a frozen dataclass sets its fields."""
    name = str.__str__(name)
    _check_writable(subject, name)
    object.__setattr__(subject, name, value)


def _build_class(body: Any, name: str, *bases: Any, **keywords: Any) -> Any:
    if "metaclass" in keywords or any(base is dataclasses.Field for base in bases):
        raise TypeError(f"Stored code cannot build {name} that way. Write a plain class.")
    return builtins.__build_class__(body, name, *bases, **keywords)


_UNCHANGED_BUILTINS = """
    Ellipsis NotImplemented abs all any ascii bin bool bytearray bytes callable chr classmethod complex dict
    divmod enumerate filter float format frozenset hash hex id int isinstance
    issubclass iter len list map max memoryview
    min next object oct ord pow property range repr reversed round set slice sorted staticmethod str sum super
    tuple zip
"""
_PREIMPORTED_TYPING_NAMES = (
    "Annotated Any Dict List Literal NamedTuple NotRequired Optional Set Tuple TypedDict Union"
)

BUILTINS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _UNCHANGED_BUILTINS.split()},
    **{
        name: value
        for name, value in vars(builtins).items()
        if isinstance(value, type) and issubclass(value, BaseException) and name[0] != "_"
    },
    # Models and people forget these imports so often that the names work without them.
    **{name: getattr(typing, name) for name in _PREIMPORTED_TYPING_NAMES.split()},
    **{name: getattr(facade_of("toolcrib"), name) for name in ("Context", "ToolError", "tool")},
    "dataclass": dataclasses.dataclass,
    "print": print,
    "getattr": _getattr,
    "hasattr": _hasattr,
    "setattr": _setattr,
    "delattr": _delattr,
    "type": _TypeStandIn("type", (), {}),
    "__build_class__": _build_class,
    "__import__": import_module,
    "_getattr_": read_attribute,
    "_write_": _WriteGuard,
}
