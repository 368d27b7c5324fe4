"""What things may be called. A name is never rewritten."""

import re

# What every model provider accepts.
TOOL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
ROLE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
CALLER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}")

RULES = {
    TOOL_NAME: "a letter, then up to 63 letters, digits, _ or -",
    ROLE_NAME: "a letter or digit, then up to 63 letters, digits, _, . or -",
    CALLER_NAME: "a letter or digit, then up to 127 letters, digits, _, ., @, + or -",
}
