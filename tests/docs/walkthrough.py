"""Follows a page of the docs as a reader would: saves its files, runs its commands and keeps what they print.

A code block that follows the words "as `NAME`" is a file to save. An `sh` block is run. A `text` block
shows what the block before it prints.
"""

import dataclasses
import os
import re
import sys

from tests.servers import ROOT, Server, Site

DOCUMENTED_ADDRESS = "http://127.0.0.1:8000"


@dataclasses.dataclass
class Block:
    language: str
    text: str
    file_name: str | None
    shown_output: str | None = None

    @property
    def starts_server(self):
        return self.language == "sh" and bool(re.search(r"make run|toolcrib serve", self.text))


def read_page(name):
    return (ROOT / name).read_text()


def blocks_in(markdown):
    blocks = []
    for prose, language, text in re.findall(r"(.*?)```(\w*)\n(.*?)```", markdown, re.DOTALL):
        if language == "text":
            blocks[-1].shown_output = text
        else:
            named = re.search(r"\bas\s+`([\w/-]+\.\w+)`:\s*$", prose)
            blocks.append(Block(language, text, named[1] if named else None))
    return blocks


def _unwrap(text):
    """Drops blank lines, and joins each indented line to the one before it."""
    return re.sub(r"\n +", "", re.sub(r"\n+", "\n", text.strip()))


def as_shown(output, shown):
    """Returns `shown` if the output fits it, and otherwise the output, so that a failed test shows a diff.

    In `shown`, an ellipsis stands for any text within one line.
    """
    pattern = ".*".join(map(re.escape, _unwrap(shown).split("…")))
    return shown if re.fullmatch(pattern, _unwrap(output)) else output


class Terminal:
    """A shell in a folder that stands for a checkout. Variables carry over from one command to the next."""

    def __init__(self, folder):
        (folder / ".venv").symlink_to(sys.prefix)
        self.site = Site(folder)
        self.site.settings.clear()  # A reader starts with no settings.
        self.site.launcher = ["bash", "-c"]
        self.site.variables = {
            "PATH": os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"]]),
            "MAKEFLAGS": "",  # Those of `make test` must not reach `make run`.
        }
        self.server = None

    def follow(self, block):
        """Does what the block asks for, and returns what that prints."""
        if block.file_name:
            path = self.site.folder / block.file_name
            path.parent.mkdir(exist_ok=True)
            path.write_text(block.text)
        elif block.starts_server:
            return self.serve(block.text)
        elif block.language == "sh":
            return self.run(block.text)
        return ""

    def serve(self, command):
        """Starts the server on a free port, from the environment that is already installed."""
        if "make run" in command:
            options = f"--silent -f '{ROOT}/Makefile' --old-file=.venv/.installed VENV=.venv ARGS='--port 0'"
        else:
            options = "--port 0"
        self.server = Server(self.site, [f"exec env {command.strip()} {options}"], {})
        self.site.servers.append(self.server)
        self.server.wait_until_ready()
        # A warning, such as one about a missing sandbox layer, depends on the machine.
        printed = re.sub(r'(?m)^{"time".*\n', "", self.server.log)
        return printed.replace(self.server.url, DOCUMENTED_ADDRESS)

    def run(self, commands):
        saved = self.site.folder / "variables"
        script = commands.replace(DOCUMENTED_ADDRESS, self.server.url)
        done = self.site.command(f"set -ae -o pipefail\n{script}\nenv -0 > '{saved}'")
        assert done.returncode == 0, done.stderr
        self.site.variables = dict(entry.split("=", 1) for entry in saved.read_text().split("\0") if entry)
        return done.stdout.replace(self.server.url, DOCUMENTED_ADDRESS)

    def close(self):
        self.site.stop()
