"""The entry point of the `toolcrib` command and of `manage.py`."""

import os
import signal
import sys
from importlib.metadata import version

COMMANDS = {
    "serve": "Run the server.",
    "worker": "Run long calls, as a Celery worker.",
    "key": "Create an API key: key create CALLER [--role ROLE]... [--admin]",
    "apply": "Make tools and other definitions match YAML or JSON files.",
    "export": "Print tools and other definitions as YAML or JSON.",
    "import_openapi": "Make a tool of each operation in an OpenAPI document.",
    "import_mcp": "Make a tool of each tool of an MCP server.",
    "sync": "Register the functions of TOOLCRIB_TOOL_MODULES.",
    "check_tools": "Run the tools' saved tests.",
    "audit": "Verify, export or prune the audit log.",
    "backup": "Copy the SQLite database to a file, while servers run.",
    "restore": "Replace the SQLite database with a backup, while servers run.",
    "eval": "Check that a model chooses the expected tools.",
    "rotate_secret": "Replace the secret key, and encrypt every connection anew.",
    "password": "Give someone a new password for the browser.",
}


def _exit_on_stop_signals() -> None:
    """Handle signals until the command installs its own handlers. A container's first process would ignore them.

    Starting up is safe to cut off anywhere, so this uses `os._exit`: running code could swallow a SystemExit.
    """
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: os._exit(0))


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr] # An export is UTF-8 in any locale.
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["-h"], ["--help"]):
        listed = "\n".join(f"  {name:16}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: toolcrib COMMAND\n\n{listed}\n\nEach command explains itself with --help.")
    elif arguments == ["--version"]:
        print(version("toolcrib"))
    elif arguments[0] in ("apply", "export") and any(word.startswith("--url") for word in arguments):
        from toolcrib import remote  # It avoids Django, whose settings would create a local data folder.

        remote.main(arguments[0], arguments[1:])
    else:
        if arguments[0] in ("serve", "worker"):
            _exit_on_stop_signals()
        from django.core.management import execute_from_command_line

        os.environ["DJANGO_SETTINGS_MODULE"] = "toolcrib.settings"
        execute_from_command_line(["toolcrib", *arguments])
