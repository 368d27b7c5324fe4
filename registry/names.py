"""The rules for the names of tools, roles and callers. A name that breaks them is refused, never adjusted."""

import re

# Every model provider accepts a tool name of this form.
TOOL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
ROLE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
CALLER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}")
# This is the OpenID provider's id for a person or a service.
SUBJECT = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,255}")

# Each rule in words, for error messages.
RULES = {
    TOOL_NAME: "a letter, then up to 63 letters, digits, _ or -",
    ROLE_NAME: "a letter or digit, then up to 63 letters, digits, _, . or -",
    CALLER_NAME: "a letter or digit, then up to 127 letters, digits, _, ., @, + or -",
}
