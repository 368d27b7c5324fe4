"""Prints, as JSON, the public names that only Python can see: routes, commands, settings, codes and exports.

This file runs as a script in a process of its own, so that it can describe any checkout.
"""

import argparse
import dataclasses
import inspect
import json
import os
import pkgutil
import sys


def find(*locations):
    """Returns the first of these objects that exists, since internal names move between releases."""
    for location in locations:
        try:
            return pkgutil.resolve_name(location)
        except (ImportError, AttributeError):
            continue
    raise LookupError(f"None of {locations} exists. Add the present location in {__file__}.")


def route_patterns(resolver, prefix="/"):
    for entry in resolver.url_patterns:
        if hasattr(entry, "url_patterns"):
            yield from route_patterns(entry, prefix + str(entry.pattern))
        else:
            yield prefix + str(entry.pattern)


def error_names():
    for code, meaning in find("executor.core.errors:CODES", "executor.errors:CODES").items():
        yield f"error {code}: status {meaning.status}, fault {meaning.fault}, retry {meaning.retry}"


def setting_names():
    for setting in dataclasses.fields(find("executor.core.config:Config", "executor.config:Config")):
        yield f"setting TOOLCRIB_{setting.name.upper()}: default {setting.default!r}"


def command_names():
    from django.core.management import BaseCommand, get_commands, load_command_class

    # Django's own flags vary with its version.
    django_flags = {
        flag for action in BaseCommand().create_parser("", "")._actions for flag in action.option_strings
    }
    for name, app in get_commands().items():
        if app == "toolcrib":
            parser = load_command_class(app, name).create_parser("toolcrib", name)
            yield from parser_names(f"command {name}", parser, django_flags)


def parser_names(command, parser, ignored_flags):
    yield command
    # argparse has no public way to list a parser's arguments.
    positionals = [action for action in parser._actions if not action.option_strings]
    for position, action in enumerate(positionals, start=1):
        if action.nargs == argparse.PARSER:
            for name, subparser in action.choices.items():
                yield from parser_names(f"{command} {name}", subparser, ignored_flags)
        else:
            yield from argument_names(f"{command} argument {position}", action)
    for action in parser._actions:
        for flag in set(action.option_strings) - ignored_flags:
            yield from argument_names(f"{command} {flag}", action)


def argument_names(argument, action):
    if action.nargs == 0:
        yield f"{argument}: takes no value"
    else:
        yield f"{argument}: takes a value"
    if action.nargs in ("+", "*") or isinstance(action, argparse._AppendAction):
        yield f"{argument}: may be repeated"
    if not action.required or action.nargs == "*":
        yield f"{argument}: may be left out"
    if action.default:
        yield f"{argument}: default {action.default!r}"
    for choice in action.choices or ():
        yield f"{argument}: may be {choice}"


def export_names():
    import toolcrib

    for name in toolcrib.__all__:
        exported = getattr(toolcrib, name)
        yield f"export {name}"
        yield from signature_names(f"export {name}", exported)
        if inspect.isclass(exported):
            yield from member_names(f"export {name}", exported)
    instances = [
        toolcrib.ToolError("code", "Message."),
        toolcrib.Context("caller", (), None, None, "request"),
    ]
    for instance in instances:
        for attribute in public(vars(instance)):
            yield f"export {type(instance).__name__}.{attribute}"


def public(names):
    return [name for name in names if not name.startswith("_")]


def member_names(owner, exported_class):
    for name in public(set(dir(exported_class)) - set(dir(Exception))):
        member = getattr(exported_class, name)
        yield f"{owner}.{name}"
        if callable(member):
            yield from signature_names(f"{owner}.{name}", member)


def signature_names(owner, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, parameter in enumerate(parameters, start=1):
        subject = f"{owner}({parameter.name})"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{subject}: at position {position}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{subject}: by keyword"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{subject}: {parameter.kind.description}"
        if parameter.default is not parameter.empty:
            yield f"{subject}: default {parameter.default!r}"


def returned_values():
    """Calls the exported functions, on an installation that has the example tools."""
    import toolcrib

    return {
        "call": toolcrib.call("add", {"a": 2, "b": 3}, caller="admin"),
        "call, refused": toolcrib.call("add", {}, caller="admin"),
        "list_tools": toolcrib.list_tools("admin"),
    }


def main():
    sys.path[0] = sys.argv[1]  # The checkout takes the place of this script's folder.
    os.environ["DJANGO_SETTINGS_MODULE"] = "toolcrib.settings"
    import django
    from django.urls import get_resolver

    django.setup()
    found = {
        "names": [*error_names(), *setting_names(), *command_names(), *export_names()],
        "routes": list(route_patterns(get_resolver())),
        "returned": returned_values(),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
