"""Trusted code that ships with the deployment, run in the server's own process."""

from typing import Any

from executor.core.errors import Failure, mistake
from executor.kinds.base import Findings, Kind, Submission
from executor.kinds.context_services import ContextServices
from executor.kinds.functions import discovery, threads
from executor.kinds.job import Job
from executor.kinds.signature_checks import check_signature


class FunctionKind(Kind):
    title = "Function"
    from_deployment = True
    holds_nested_results = False
    requires_description = False
    spec_schema = {
        "type": "object",
        "properties": {"function": {"type": "string"}, "source_hash": {"type": "string"}},
        "additionalProperties": False,
        "description": "Set by `toolcrib sync`.",
    }
    editor_template = "tools/kinds/function.html"

    def check(self, submission: Submission) -> Findings:
        function = discovery.functions().get(submission.name)
        if function is None or submission.spec != function.spec:
            message = "A function tool's code comes from TOOLCRIB_TOOL_MODULES, by toolcrib sync."
            return Findings([mistake("spec", message)])
        if unsupported := function.signature.unsupported:
            return Findings(
                [mistake("spec", f"Parameter {name}: {why}.") for name, why in unsupported.items()]
            )
        # Code that runs unconfined may change anything, unless its author says that it does not.
        return check_signature(function.signature, submission, "spec", default_effect="write")

    def run(self, job: Job) -> Any:
        function = discovery.functions().get(job.name)
        if function is None or function.spec != job.version.definition.spec:
            message = (
                f"This server does not have the code of this version of {job.name}. "
                "Restart it, or run toolcrib sync."
            )
            raise Failure("unavailable", message, retry_after=5)
        services = ContextServices(job, trusted=True)
        try:
            return threads.run_in_thread(function, job, services.answer)
        except Failure as failure:
            raise services.restore_details(failure) from None

    def is_expected_to_fail(self, spec: dict[str, Any]) -> bool:
        return False
