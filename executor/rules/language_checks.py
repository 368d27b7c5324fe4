"""What is wrong with a condition whatever the tool: its syntax, its names, and what would make it costly."""

import difflib
import re

from executor.core.errors import printable
from executor.rules.conditions import (
    VARIABLES,
    CannotEvaluate,
    Condition,
    InvalidCondition,
    LibraryMissing,
    compile_condition,
)
from executor.rules.syntax import Constant, Node, Operation, Variable, walk
from executor.schemas.re2_patterns import compile_pattern
from registry import jsontext

MAX_LOOPS = 4
_FUNCTIONS = (
    *("has", "size", "contains", "startsWith", "endsWith", "matches", "lowerAscii", "upperAscii", "trim"),
    *("split", "substring", "indexOf", "exists", "exists_one", "all", "filter", "map", "int", "double"),
    *("string", "timestamp", "duration", "getHours", "getMinutes", "getDayOfWeek", "getDate", "getMonth"),
)
# A few of these in a row could turn a short argument into gigabytes.
_UNBOUNDED_FUNCTIONS = ("replace", "join", "format", "quote")
_FROM_OTHER_LANGUAGES = {
    "True": "true",
    "False": "false",
    "None": "null",
    "len": "size",
    "lower": "lowerAscii",
}
_COMPILER_MESSAGE = re.compile(r"<input>:(?P<line>-?\d+):(?P<column>-?\d+): (?P<text>.*)")
_UNDECLARED = re.compile(r"undeclared reference to '([^'.]+)")
_NO_OVERLOAD = re.compile(r"found no matching overload for '[_@]?(.+?)_?' applied to '(.*)'")


def language_mistakes(text: str, argument_names: list[str]) -> list[str]:
    if not text.strip():
        return ["Write a condition, such as arguments.amount > 100."]
    try:
        condition = compile_condition(text)
    except LibraryMissing as error:
        return [str(error)]
    except InvalidCondition as error:
        return [_in_plain_words(str(error), text, argument_names)]
    mistakes = [mistake for node in walk(condition.tree) if (mistake := _mistake_in(node))]
    if len(condition.loops) > MAX_LOOPS:
        mistakes.append(f"It has {len(condition.loops)} loops, and may have {MAX_LOOPS}. Split it in two.")
    if condition.result_type not in ("bool", "dyn"):
        mistakes.append(f"It must be true or false, but its type is {condition.result_type}.")
    return mistakes


def _in_plain_words(message: str, text: str, argument_names: list[str]) -> str:
    found = _COMPILER_MESSAGE.search(message)
    if found is None:
        if "limit" in message:
            return "It is nested too deeply. For many alternatives, use a list: x in [1, 2, 3]."
        return f"This is not valid CEL: {printable(message, 200)}"
    if undeclared := _UNDECLARED.match(found["text"]):
        return _unknown_name(undeclared[1], text, argument_names)
    line = f"line {found['line']}, " if "\n" in text.strip() else ""
    place = f"At {line}column {found['column']}"
    if overload := _NO_OVERLOAD.match(found["text"]):
        advice = " Write 2.0 for 2." if "double" in overload[2] and "int" in overload[2] else ""
        return f"{place}: {overload[1]} does not work on {overload[2]}.{advice}"
    advice = ""
    if re.search(r"\b(and|or|not)\b", text):
        advice = " CEL writes and, or and not as &&, || and !."
    elif re.search(r"[^=!<>]=[^=]", text):
        advice = " Compare with ==."
    return f"{place}: {printable(found['text'], 200).rstrip('.')}.{advice}"


def _unknown_name(name: str, text: str, argument_names: list[str]) -> str:
    is_function = re.search(rf"\b{re.escape(name)}\s*\(", text)
    known = _FUNCTIONS if is_function else VARIABLES
    if name in argument_names and not is_function:
        meant = f"arguments.{name}"
    else:
        meant = _FROM_OTHER_LANGUAGES.get(name) or "".join(difflib.get_close_matches(name, known, 1, 0.5))
    what = "function" if is_function else "variable"
    advice = f"Did you mean {meant}?" if meant else f"The {what}s include {', '.join(known)}."
    return f"There is no {what} named {printable(name, 80)}. {advice}"


def _mistake_in(node: Node) -> str | None:
    match node:
        case Operation(name) if name in _UNBOUNDED_FUNCTIONS:
            return f"A rule cannot use {name}(), because the size of its result has no bound."
        case Operation("matches", (_, Constant(str(pattern)))):
            try:
                compile_pattern(pattern)
            except ValueError as reason:
                return f"The pattern '{printable(pattern, 80)}' cannot be used. {reason}"
        case Operation("matches"):
            return "The pattern of matches() must be written in the rule, in quotes."
        case Operation("timestamp" | "duration" as name, (Constant(str(text)),)):
            if not _evaluates(f"[{name}({jsontext.dumps(text)})] == []"):
                example = "2030-01-31T09:00:00Z" if name == "timestamp" else "1h30m"
                return f"'{printable(text, 80)}' is not a {name}, such as {example}."
        case Operation(name, (_, Constant(str(zone)))) if name.startswith("get"):
            if not _evaluates(f"timestamp(0).getHours({jsontext.dumps(zone)}) == 0"):
                return f"'{printable(zone, 80)}' is not a time zone, such as Europe/Paris."
        case Operation("@in", (Constant(str(tag)), Variable("recent_tags"))) if tag != tag.lower():
            return f'recent_tags holds tags in lower case. Write "{printable(tag.lower(), 80)}".'
    return None


def _evaluates(text: str) -> bool:
    try:
        Condition(text).holds({})
    except (InvalidCondition, CannotEvaluate):
        return False
    return True
