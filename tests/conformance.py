"""Runs the official MCP conformance suite against a new server: `make conformance`. It needs Node 22."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.servers import Site

SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
BOTH = ["tools-list", "tools-call-simple-text", "tools-call-error", "tools-call-with-progress"]
BOTH += ["tools-call-image", "tools-call-audio", "tools-call-embedded-resource", "tools-call-mixed-content"]
BOTH += ["json-schema-2020-12", "dns-rebinding-protection"]
SCENARIOS = {
    "2025-11-25": ["server-initialize", "ping", *BOTH],
    "2026-07-28": [
        "server-stateless",
        "http-header-validation",
        "caching",
        "server-sse-multiple-streams",
        *BOTH,
    ],
}
# These need prompts, resources, elicitation or logging.
NOT_APPLICABLE = {
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-server-no-log-without-loglevel",
    *(f"sep-2549-{name}-list-caching-hints" for name in ("prompts", "resources", "resources-templates")),
}
ADDRESS = {"type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", **ADDRESS}},
    "properties": {
        "name": {"type": "string"},
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
RETURN = "from toolcrib import File, Image\ndef f(): return "
IMAGE = r"Image(b'\x89PNG\r\n\x1a\n')"
FIXTURES = {
    "test_simple_text": ("def f(): return 'This is a simple text response for testing.'", None),
    "test_error_handling": ("def f(): raise ToolError('This tool fails on purpose.')", None),
    "test_tool_with_progress": ("def f(): yield from (0, 50, 100)", None),
    "test_image_content": (RETURN + IMAGE, None),
    "test_audio_content": (RETURN + "File(b'RIFF', 'a.wav', 'audio/wav')", None),
    "test_embedded_resource": (RETURN + "File('Some text.', 'a.txt')", None),
    "test_multiple_content_types": (RETURN + f"[{IMAGE}, File('[1]', 'a.json')]", None),
    "json_schema_2020_12_tool": ("def f(**rest): return rest", SCHEMA),
}


def failed_checks(url, revision, scenario):
    with tempfile.TemporaryDirectory() as folder:
        command = ["npx", "-y", SUITE, "server", "--url", url, "--spec-version", revision]
        subprocess.run(
            [*command, "--scenario", scenario, "-o", folder], cwd=folder, stdout=subprocess.DEVNULL
        )
        checks = json.loads(next(Path(folder).rglob("checks.json")).read_text())
    failed = {check["id"]: check.get("errorMessage") for check in checks if check["status"] == "FAILURE"}
    passed = sum(check["status"] == "SUCCESS" for check in checks)
    excused = failed.keys() & NOT_APPLICABLE
    print(f"{revision} {scenario}: {passed} passed, {len(excused)} not applicable", flush=True)
    return [f"{scenario} {name}: {why}" for name, why in failed.items() if name not in excused]


def main():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            api = site.serve("--no-examples").admin
            # The tools are public, because the suite cannot send a key.
            for name, (code, schema) in FIXTURES.items():
                api.tool(
                    code,
                    name,
                    parameters=schema,
                    description="A fixture.",
                    requires_auth=False,
                    rate_limit="1000/minute",
                )
            runs = [(revision, scenario) for revision, listed in SCENARIOS.items() for scenario in listed]
            failures = [failure for run in runs for failure in failed_checks(f"{api.url}/mcp", *run)]
        finally:
            site.stop()
    raise SystemExit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
