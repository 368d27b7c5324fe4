"""Runs Schemathesis against the API: `make fuzz`. Set FUZZ_EXAMPLES for a longer run, or FUZZ_SEED for another."""

import json
import os
import subprocess

import pytest

from tests.servers import ROOT

# positive_data_acceptance is left out: no schema can say which code compiles or which roles exist.
CHECKS = """
not_a_server_error status_code_conformance content_type_conformance response_headers_conformance
response_schema_conformance negative_data_rejection unsupported_method use_after_free
""".split()  # noqa: SIM905
# These operations get runs of their own, or they would take away what the others need.
CHANGING = "save_(tool|role|caller)|set_policy"
REMOVING = "^(delete|archive|revoke|apply)_"
# These would store an address or a package's name, which the server may go on to contact or to install.
REACHING_OUT = {
    "save_connection": "connections",
    "save_webhook": "webhooks",
    "save_environment": "environments",
}
WEBHOOK_SECRET = "whsec_" + "A" * 32
SETTINGS = """
generation.allow-extra-parameters = false
checks.negative_data_rejection.expected-statuses = ["4xx"]
"""


@pytest.fixture
def admin(own_site):
    return own_site.serve().admin


def fuzz(admin, document, folder, *filters):
    (folder / "schemathesis.toml").write_text(SETTINGS)
    (folder / "openapi.json").write_text(json.dumps(document))
    command = [ROOT / ".venv-fuzz/bin/schemathesis", "run", "openapi.json", "--url", admin.url]
    command += ["--header", f"Authorization: Bearer {admin.key}", "--checks", ",".join(CHECKS)]
    command += ["--seed", os.environ.get("FUZZ_SEED", "1"), "-n", os.environ.get("FUZZ_EXAMPLES", "30")]
    command += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all", "--no-shrink", *filters]
    assert subprocess.run(command, cwd=folder).returncode == 0
    assert admin.get("roles").status == 200, "The run took its own key away."


def add_examples(document, in_paths, in_bodies):
    """Adds names that exist as examples. Without them nearly every request would end in 404 or 422."""

    def visit(node):
        for name, part in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(part, dict | list):
                visit(part)
                if name in in_bodies and part.get("type") == "string":
                    part["examples"] = in_bodies[name]

    visit(document["components"]["schemas"])
    for path, operations in document["paths"].items():
        for parameter in (
            each for operation in operations.values() for each in operation.get("parameters", ())
        ):
            if parameter["in"] == "path":
                parameter["schema"]["examples"] = in_paths[path.split("/")[3]]


@pytest.mark.parametrize("operations", ["using", "changing", "removing"])
def test_every_operation_that_stores_no_address(admin, upstream, provider, tmp_path, operations):
    """No generated address is stored, so whatever is called reaches only this test's own servers."""
    guarded = admin.payment_tool(upstream, requires_approval=True)
    user = admin.user_of(guarded)
    http = admin.connection("http", upstream.url)
    model = provider.connect(admin)
    provider.steps = ["Done."]
    asked = [user.call(guarded, {"cents": cents}) for cents in range(3)]
    for number in range(3):
        plain = admin.tool(f"def f(): return {number}", "plain")
    document = admin.get("/api/schema").body
    listed = {operation["operationId"] for path in document["paths"].values() for operation in path.values()}
    assert listed >= REACHING_OUT.keys()
    if operations == "removing":
        for section in REACHING_OUT.values():
            del document["components"]["schemas"]["Definitions"]["properties"][section]
    webhook = {
        "url": upstream.url,
        "secret": WEBHOOK_SECRET,
        "events": ["canary.stopped"],
        "allow_private": True,
    }
    admin.put("webhooks/alerts", webhook).expect(201)
    in_paths = {
        "tools": [plain, "add", "get_course", guarded],
        "calls": [admin.call(plain)["call_id"], asked[0]["call_id"]],
        "approvals": [answer.error["approval_id"] for answer in asked],
        "connections": [http, "catalog"],
        "roles": [admin.role()],
        "callers": [user.name],
        "keys": [admin.post("keys", {"caller": user.name})["id"]],
        "sessions": ["s"],
        "toolsets": [admin.toolset(plain)],
        "webhooks": ["alerts"],
        "accounts": [http],
        "environments": ["none"],
        "oauth-grants": ["none"],
    }
    in_bodies = {"tool": in_paths["tools"], "caller": [user.name], "connection": [model, http, "catalog"]}
    add_examples(
        document, in_paths, in_bodies | {"code": ["def f(): return 1"], "query": ["SELECT 1"], "path": ["/"]}
    )
    chosen = {
        "using": ("--exclude-operation-id-regex", "|".join([CHANGING, REMOVING, *REACHING_OUT])),
        "changing": ("--include-operation-id-regex", CHANGING),
        "removing": ("--include-operation-id-regex", REMOVING),
    }
    fuzz(admin, document, tmp_path, *chosen[operations])


def test_saving_connections(admin, tmp_path):
    """This operation is fuzzed alone, so that no tool uses a connection with a generated address."""
    fuzz(admin, admin.get("/api/schema").body, tmp_path, "--include-operation-id", "save_connection")
