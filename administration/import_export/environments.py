"""The environments of a definitions file. They are built before it is applied, since its tools need them."""

from collections.abc import Collection
from typing import Any

from administration.actions.environments import FinishedBuild, owner_to_be
from administration.publishing.environment_requests import BuildRequest, read_request
from executor.core.errors import Failure, invalid_definition, mistake
from executor.environments import store
from executor.environments.build_job import BuildCancelled, BuildFailed, BuildJob
from executor.storage.group_commit import release_connection
from registry.identity import Identity
from registry.models import Environment


def environment_entry(environment: Environment) -> dict[str, Any]:
    """Like a tool's draft, a request that has not taken effect is left out, unless there is nothing else."""
    if environment.build_id:
        packages, lock = environment.locked_for, environment.lock
    else:
        packages, lock = environment.packages, BuildRequest.stored_in(environment).lock
    entry: dict[str, Any] = {
        "name": environment.name,
        "description": environment.description,
        "owner": environment.owner_name,
        "packages": packages,
    }
    return (
        entry | {"locked_for": list(packages), "locked": lock.pins, "hashes": lock.hashes} if lock else entry
    )


def environments_named_by(tools: list[dict[str, Any]]) -> list[Any]:
    return [tool["spec"].get("environment") for tool in tools if isinstance(tool.get("spec"), dict)]


def build_entry(actor: Identity, entry: dict[str, Any], needed: Collection[Any]) -> FinishedBuild | None:
    """Return None if the working build will do. It is installed here too, if its name is among the `needed`."""
    name = entry["name"]
    stored = Environment.objects.named(name).select_related("owner").first()
    owner_to_be(actor, name, entry, stored)
    request = read_request(name, entry, stored)
    release_connection()
    job = BuildJob()
    try:
        if stored and stored.lock and request.is_met_by(stored):
            if name in needed:
                store.install(stored.lock, job)
            return None
        lock = request.build(job, stored.lock if stored else None)
    except BuildFailed as failure:
        raise invalid_definition([mistake("packages", str(failure))]) from None
    except BuildCancelled:
        raise Failure("unavailable", "The server was shut down during the build.", retry_after=1) from None
    return FinishedBuild(lock, f"{job.log}\nReady.")
