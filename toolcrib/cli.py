"""`toolcrib` and `manage.py`."""

import os
import sys
from importlib.metadata import version

from django.core.management import execute_from_command_line

COMMANDS = {
    "serve": "Run the server.",
    "key": "Create an API key: key create CALLER [--role ROLE]... [--admin]",
    "password": "Give someone a new password for the browser.",
}


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["-h"], ["--help"]):
        listed = "\n".join(f"  {name:16}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: toolcrib COMMAND\n\n{listed}\n\nEach command explains itself with --help.")
    elif arguments == ["--version"]:
        print(version("toolcrib"))
    else:
        os.environ["DJANGO_SETTINGS_MODULE"] = "toolcrib.settings"
        execute_from_command_line(["toolcrib", *arguments])
