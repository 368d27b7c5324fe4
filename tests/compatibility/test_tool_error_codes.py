"""A tool that raises a code of its own gets the same reply after Toolcrib has begun to use that code."""

from executor.core.errors import CODES

RESERVED = {
    *("unauthenticated", "forbidden", "approval_required", "approval_denied"),
    *("rate_limited", "quota_exceeded", "internal"),
}
# These are the codes of release 0.1.0 whose `fault` and `retry` were not those of tool_error.
RELEASED_DEFAULTS = {
    **dict.fromkeys(("bad_json", "bad_request", "unknown_tool", "not_found"), ("caller", False)),
    **dict.fromkeys(("method_not_allowed", "conflict", "stale_edit", "too_large"), ("caller", False)),
    **dict.fromkeys(("invalid_input", "invalid_definition", "skipped", "cancelled"), ("caller", False)),
    "in_progress": ("caller", True),
    "timeout": ("tool", True),
    "upstream_error": ("upstream", False),
    "unavailable": ("upstream", True),
}


def test_every_code_that_toolcrib_uses_comes_through_as_in_the_release(api):
    tool = api.tool("def f(code: str): raise ToolError(code, 'Mine.')", retries=0)
    for code in CODES:
        answer = api.call(tool, {"code": code})
        fault, retry = RELEASED_DEFAULTS.get(code, ("tool", False))
        expected = "tool_error" if code in RESERVED else code
        assert answer.refusal == (424, expected)
        assert answer.error == {
            "code": expected,
            "message": "Mine.",
            "retry": retry,
            "fault": fault,
            "details": [],
        }


def test_a_tools_own_authorization_required_is_retried_saved_and_passed_on_like_any_code(api):
    tool = api.tool(
        "def f(): raise ToolError('authorization_required', 'Mine.', retry=True)", effect="read", retries=1
    )
    answer = api.call(tool)
    assert len(api.record(answer)["attempts"]) == 2
    api.post(f"calls/{answer['call_id']}/test").expect(200, 201)
    assert api.call(api.workflow(tool, retries=0)).refusal == (424, "authorization_required")
