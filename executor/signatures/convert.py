"""Validated JSON arguments into the Python types that a function asks for."""

import base64
import enum
import inspect
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, Union
from uuid import UUID

from executor.authoring import ToolError
from executor.signatures.annotations import (
    MAPPINGS,
    MISSING,
    SEQUENCES,
    SETS,
    Evaluate,
    Field,
    Shape,
    is_record,
    members_of,
    shape_of,
)

_DURATION = re.compile(r"P(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")


class BadArgument(ValueError):
    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


def _duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError("give it in weeks, days, hours, minutes and seconds, such as P1DT12H")
    units = zip(("weeks", "days", "hours", "minutes", "seconds"), match.groups(), strict=True)
    return timedelta(**{unit: float(amount) for unit, amount in units if amount})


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
    Decimal: ((str, int, float), lambda value: Decimal(str(value))),
    UUID: ((str,), UUID),
    date: ((str,), date.fromisoformat),
    datetime: ((str,), lambda text: datetime.fromisoformat(text.upper())),
    time: ((str,), time.fromisoformat),
    timedelta: ((str,), _duration),
}


def convert_arguments(
    function: Callable[..., Any], arguments: dict[str, Any], evaluate: Evaluate
) -> dict[str, Any]:
    converted = {}
    others: Any = Any
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            others = parameter.annotation
        elif name in arguments:
            converted[name] = _convert(arguments[name], parameter.annotation, name, evaluate)
        elif isinstance(parameter.default, Field) and parameter.default.default is not MISSING:
            converted[name] = parameter.default.default
    for name, value in arguments.items():
        if name not in converted:
            converted[name] = _convert(value, others, name, evaluate)
    return converted


def _convert(value: Any, annotation: Any, path: str, evaluate: Evaluate) -> Any:
    if value is None or type(value) is annotation:
        return value
    shape = shape_of(annotation, evaluate)
    if shape.origin is Union:
        return _convert_union(value, shape, path, evaluate)
    try:
        return _convert_shape(value, shape, path, evaluate)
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
        integer_keys = shape_of(key_type, evaluate).origin is int
        return {
            int(key) if integer_keys else _convert(key, key_type, path, evaluate): _convert(
                item, item_type, f"{path}.{key}", evaluate
            )
            for key, item in _expect(value, dict).items()
        }
    if is_record(origin):
        return _convert_record(_expect(value, dict), origin, path, evaluate)
    return value


def _expect(value: Any, *sources: type) -> Any:
    if type(value) not in sources:
        raise TypeError(f"it cannot be made from a {type(value).__name__}")
    return value


def _convert_record(value: dict[str, Any], record: Any, path: str, evaluate: Evaluate) -> Any:
    fields = dict(value)
    for field in members_of(record, evaluate):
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
    for option in sorted(options, key=lambda option: option is str):
        try:
            return _convert(value, option, path, evaluate)
        except BadArgument as failure:
            failures.append(failure)
    raise failures[0]
