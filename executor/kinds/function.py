"""Trusted code that ships with the deployment, run in the server's own process."""

from typing import Any

from executor.core.errors import Failure, mistake
from executor.kinds.base import Findings, Job
from executor.kinds.functions import discovery, threads
from executor.kinds.services import Relay
from executor.kinds.signature_checks import findings_for

SPEC = {
    "type": "object",
    "properties": {"function": {"type": "string"}, "source_hash": {"type": "string"}},
    "additionalProperties": False,
    "description": "Set by `toolcrib sync`.",
}


def check(name: str, definition: dict[str, Any]) -> Findings:
    function = discovery.functions().get(name)
    if function is None or definition["spec"] != function.spec:
        return Findings(
            [mistake("spec", "A function tool's code comes from TOOLCRIB_TOOL_MODULES, by toolcrib sync.")]
        )
    described = function.described
    if described["mistakes"]:
        return Findings(
            [mistake("spec", f"Parameter {name}: {why}.") for name, why in described["mistakes"].items()]
        )
    # Code that runs unconfined may change anything, unless its author says that it does not.
    return findings_for(described, definition, "spec", effect="write")


def run(job: Job) -> Any:
    function = discovery.functions().get(job.name)
    if function is None or function.spec != job.version.definition.spec:
        message = f"This server does not have the code of this version of {job.name}. Restart it, or run toolcrib sync."
        raise Failure("unavailable", message, retry_after=5)
    relay = Relay(job, trusted=True)
    try:
        return threads.run(function, job.arguments, job.context, job.deadline, job.emit, relay)
    except Failure as failure:
        raise relay.enrich(failure) from None
