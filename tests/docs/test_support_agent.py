"""The guide to rules, alerts, redaction, canaries and the feed works, and prints what the page shows."""

import contextlib
import dataclasses
import os
import signal

import pytest

from tests.docs.walkthrough import Terminal, as_shown, blocks_in, read_page
from tests.servers import free_port

pytestmark = pytest.mark.slow

RECEIVER_PORT = "8900"


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    terminal.serve("make run")
    yield terminal
    # The guide's last step stops these, so they are left only if it failed before that.
    for name in {"RECEIVER", "COLLECTOR"} & terminal.site.variables.keys():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(terminal.site.variables[name]), signal.SIGTERM)
    terminal.close()


def test_each_step_prints_what_the_page_shows(terminal):
    port = str(free_port())
    for block in blocks_in(read_page("docs/support-agent.md")):
        text = block.text.replace(RECEIVER_PORT, port)
        text = text.replace("paste-the-api-key-here", terminal.server.admin.key)
        output = terminal.follow(dataclasses.replace(block, text=text))
        shown = block.shown_output or ""
        assert as_shown(output, shown) == shown
