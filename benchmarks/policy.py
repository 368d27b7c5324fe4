"""Calls per second to a tool with three rules and redaction, beside the same tool without them.

It also times the added steps inside one process, which other work on the machine disturbs far less.
"""

import contextlib
import subprocess
import sys
import time
from typing import Any

from benchmarks.load import Target, alternate, parse_options
from benchmarks.site import POLICY, Site

CODE = """
def customer(id: int, amount: float, tenant: str) -> dict:
    return {
        "id": id, "name": "Ann Lee", "email": "ann@example.com", "phone": "+1 555 0100", "plan": "team",
        "note": "Paid with 4111 1111 1111 1111 on 2026-03-14.", "balance": amount, "open_tickets": [4821, 4907],
    }
"""
ARGUMENTS = {"id": 7, "amount": 25, "tenant": "acme"}
TOOL = {"kind": "python", "spec": {"code": CODE}} | POLICY
RULES = [
    {"when": "arguments.amount > 100", "then": "require_approval"},
    {"when": "arguments.tenant != 'acme'", "then": "deny", "message": "That is another tenant."},
    {"when": "'suspended' in roles", "then": "deny", "message": "You are suspended."},
]
REDACT = {"paths": ["phone"], "patterns": ["email", "card", "iban"]}
TOOLS: dict[str, dict[str, Any]] = {
    "plain": {},
    "rules": {"rules": RULES},
    "redaction": {"redact": REDACT},
    "both": {"rules": RULES, "redact": REDACT},
}
_ROUNDS, _CALLS_PER_ROUND = 600, 5  # Only a short round has a chance of not being disturbed.


def _target(site: Site, name: str) -> Target:
    expected = '"email":"[redacted]"' if "redact" in TOOLS[name] else '"email":"ann@example.com"'
    address = f"{site.url}/api/v1/tools/{name}/invoke"
    return Target(name, address, {"arguments": ARGUMENTS}, expected, site.app_headers)


def print_processor_time() -> None:
    """Runs in a process with the site's settings. The time is that of the pipeline, without the tool's worker."""
    import django

    django.setup()
    from executor.call.request import Call
    from executor.catalog.lookup import current_catalog
    from executor.pipeline.stages import invoke

    identity = current_catalog().caller("app")
    assert identity
    least = dict.fromkeys(TOOLS, float("inf"))
    for _ in range(_ROUNDS):
        for name in TOOLS:
            began = time.thread_time()
            for _ in range(_CALLS_PER_ROUND):
                if failure := invoke(
                    current_catalog(), Call(identity, name, dict(ARGUMENTS), "rest")
                ).failure:
                    raise failure
            least[name] = min(least[name], (time.thread_time() - began) / _CALLS_PER_ROUND * 1e6)
    for name, microseconds in least.items():
        print(f"{name:12}{microseconds:7.0f} µs of processor time{microseconds - least['plain']:+7.0f}")


def main() -> None:
    options = parse_options(__doc__)
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        for name, policy in TOOLS.items():
            site.put(f"/tools/{name}", TOOL | policy)
        measured = alternate([_target(site, name) for name in TOOLS], 32, options.rounds, options.seconds)
        for name, load in measured.items():
            ratio = load.per_second / measured["plain"].per_second
            print(f"{name:12}{load.per_second:7.0f} calls/s at 32{ratio:7.2f}x", flush=True)
        program = "from benchmarks.policy import print_processor_time; print_processor_time()"
        environment = site.environment | {"DJANGO_SETTINGS_MODULE": "toolcrib.settings"}
        subprocess.check_call([sys.executable, "-c", program], env=environment, stderr=subprocess.STDOUT)


if __name__ == "__main__":
    main()
