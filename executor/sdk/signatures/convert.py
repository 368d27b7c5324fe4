"""Validated JSON arguments into the Python types that a function asks for."""

import base64
import enum
import inspect
import operator
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import FunctionType, NoneType
from typing import Any, Literal, Union
from uuid import UUID

from executor.sdk import pydantic_types
from executor.sdk.authoring import ToolError
from executor.sdk.signatures.annotations import (
    MAPPINGS,
    MISSING,
    SEQUENCES,
    SETS,
    Evaluate,
    Shape,
    is_context,
    is_record,
    member,
    members_of,
    shape_of,
)
from executor.sdk.signatures.schema import DURATION, schema_of

_BOUNDS = {
    "minimum": ("at least", operator.ge),
    "maximum": ("at most", operator.le),
    "exclusiveMinimum": ("greater than", operator.gt),
    "exclusiveMaximum": ("less than", operator.lt),
    "multipleOf": ("a multiple of", lambda number, step: number % step == 0),
}


class BadArgument(ValueError):
    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


def _written_as(pattern: str, text: str) -> str:
    """Python's parsers take more forms than the schema does, which matters when choosing from a union."""
    if not re.match(pattern, text):
        raise ValueError("it is not written in the expected form")
    return text


def _duration(text: str) -> timedelta:
    match = re.match(DURATION, text)
    if not match or not any(match.groups()[1:]):
        raise ValueError("give it in weeks, days, hours, minutes and seconds, such as P1DT12H")
    units = zip(("weeks", "days", "hours", "minutes", "seconds"), match.groups()[1:], strict=True)
    return timedelta(**{unit: float(amount) for unit, amount in units if amount}) * (-1 if match[1] else 1)


def _decimal(value: str | float) -> Decimal:
    number = Decimal(_written_as(r"-?[0-9]+(\.[0-9]+)?\Z", value) if isinstance(value, str) else str(value))
    if isinstance(value, float) and len(number.normalize().as_tuple().digits) > sys.float_info.dig:
        raise ValueError("a JSON number may have lost digits at this length, so send it as text")
    return number


def _integer(number: float) -> int:
    if number != int(number):
        raise ValueError("it has a fraction")
    return int(number)


# For each type: the JSON values that it is made from, and how.
_SCALARS: dict[Any, tuple[tuple[type, ...], Callable[[Any], Any]]] = {
    NoneType: ((NoneType,), lambda value: value),
    bool: ((bool,), bool),
    int: ((int, float), _integer),
    float: ((int, float), float),
    str: ((str,), str),
    bytes: ((str,), lambda text: base64.b64decode(text, validate=True)),
    Decimal: ((str, int, float), _decimal),
    UUID: ((str,), lambda text: UUID(_written_as(r"\w{8}-", text))),
    date: ((str,), lambda text: date.fromisoformat(_written_as(r"\d{4}-\d\d-", text))),
    datetime: ((str,), lambda text: datetime.fromisoformat(_written_as(r"\d{4}-\d\d-\d\dT", text.upper()))),
    time: ((str,), lambda text: time.fromisoformat(_written_as(r"\d\d:", text))),
    timedelta: ((str,), _duration),
}


def _need_no_conversion(function: Callable[..., Any], arguments: dict[str, Any]) -> bool:
    """The common case, told without the cost of inspect.signature."""
    if type(function) is not FunctionType or vars(function):  # A decorator may have changed the signature.
        return False
    code, annotations = function.__code__, function.__annotations__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for name in names:
        if name not in arguments or type(arguments[name]) is not annotations.get(name):
            return False
    return len(names) == len(arguments)


def convert_arguments(
    function: Callable[..., Any], arguments: dict[str, Any], evaluate: Evaluate
) -> dict[str, Any]:
    if _need_no_conversion(function, arguments):
        return dict(arguments)
    converted = {}
    others: Any = Any
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            others = parameter.annotation
        elif name in arguments:
            annotation = parameter.annotation
            if parameter.default is not MISSING:
                annotation = member(name, annotation, parameter.default, evaluate).annotation
            converted[name] = _convert(arguments[name], annotation, name, evaluate)
        elif not is_context(parameter.annotation, evaluate):
            default = member(name, parameter.annotation, parameter.default, evaluate).default
            converted |= {} if default is MISSING else {name: default}
    for name, value in arguments.items():
        if name not in converted:
            converted[name] = _convert(value, others, name, evaluate)
    return converted


def _convert(value: Any, annotation: Any, path: str, evaluate: Evaluate) -> Any:
    if value is None or type(value) is annotation:
        return value
    shape = shape_of(annotation, evaluate)
    try:
        converted = (_convert_union if shape.origin is Union else _convert_shape)(
            value, shape, path, evaluate
        )
        if shape.metadata and isinstance(
            converted, Decimal
        ):  # A schema's bounds do not see a number sent as text.
            for keyword, bound in schema_of(annotation, evaluate).items():
                if keyword in _BOUNDS and not _BOUNDS[keyword][1](converted, Decimal(str(bound))):
                    raise BadArgument(path, f"Must be {_BOUNDS[keyword][0]} {bound}.")
        return converted
    except BadArgument:
        raise
    except (ValueError, TypeError, ArithmeticError, ToolError) as error:
        name = getattr(shape.origin, "__name__", "value")
        raise BadArgument(path, f"Not a valid {name}: {error}.") from None


def _convert_shape(value: Any, shape: Shape, path: str, evaluate: Evaluate) -> Any:
    origin, arguments = shape.origin, shape.arguments
    if origin in _SCALARS:
        sources, make = _SCALARS[origin]
        return make(_expect(value, *sources))
    if isinstance(origin, enum.EnumType):
        return origin(value)
    if origin is Literal:
        for option in arguments:
            plain = option.value if isinstance(option, enum.Enum) else option
            if plain == value and isinstance(plain, bool) == isinstance(value, bool):
                return option
        raise ValueError("it is none of the allowed values")
    if origin in SEQUENCES or origin in SETS:
        count = len(_expect(value, list))
        fixed = origin is tuple and arguments and arguments[-1] is not ...
        item_types = arguments if fixed else (arguments[:1] or (Any,)) * count
        pairs = enumerate(zip(value, item_types, strict=True))
        items = [_convert(item, kind, f"{path}[{index}]", evaluate) for index, (item, kind) in pairs]
        return (SEQUENCES.get(origin) or SETS[origin])(items)
    if origin in MAPPINGS:
        key_type, item_type = arguments or (str, Any)
        numbered = key_type is not str and schema_of(key_type, evaluate).get("type") == "integer"
        return {
            _convert(int(key) if numbered else key, key_type, path, evaluate): _convert(
                item, item_type, f"{path}.{key}", evaluate
            )
            for key, item in _expect(value, dict).items()
        }
    if pydantic_types.is_foreign(origin):
        try:
            return pydantic_types.validate(origin, value)
        except ValueError as error:
            steps, message = error.args
            inner = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
            raise BadArgument(path + inner, f"{message}.") from None
    if is_record(origin):
        return _convert_record(_expect(value, dict), origin, path, evaluate)
    return value


def _expect(value: Any, *sources: type) -> Any:
    if type(value) not in sources:
        raise TypeError(f"it cannot be made from a {type(value).__name__}")
    return value


def _convert_record(value: dict[str, Any], record: Any, path: str, evaluate: Evaluate) -> Any:
    fields = dict(value)
    members = members_of(record, evaluate)
    if unknown := value.keys() - {field.name for field in members}:
        raise ValueError(f"it has no field {min(unknown)}")
    for field in members:
        if field.name in value:
            fields[field.name] = _convert(
                value[field.name], field.annotation, f"{path}.{field.name}", evaluate
            )
        elif field.required:
            raise ValueError(f"{field.name} is missing")
        elif field.default is not MISSING:
            fields[field.name] = field.default
    return record(**fields)


def _convert_union(value: Any, shape: Shape, path: str, evaluate: Evaluate) -> Any:
    options = [option for option in shape.arguments if option is not NoneType]
    # 1.0 stays a float for `int | float`; but for `date | str` the richer type gets the first try.
    if type(value) in options and not isinstance(value, str):
        return value
    failures = []
    for option in sorted(options, key=lambda option: (option is bytes, option is str)):
        try:
            return _convert(value, option, path, evaluate)
        except BadArgument as failure:
            failures.append(failure)
    raise failures[0]
