"""The one undocumented name that Toolcrib needs from `json`.

`JSONEncoder.encode` builds a new C encoder for each value, which takes longer than encoding a small one. A call
encodes five values, so the encoder is built once here.

tests/registry/test_json_adapter.py fails if a release of Python moves this name or changes its arguments.
"""

import json
from typing import Any

_pieces = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    markers=None,  # Without a check for cycles, a value that contains itself raises RecursionError.
    default=json.JSONEncoder().default,
    encoder=json.encoder.encode_basestring,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)


def compact(value: Any) -> str:
    """Return JSON with no spaces, and with non-ASCII characters as they are."""
    return "".join(_pieces(value, 0))
