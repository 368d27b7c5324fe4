"""Saving, upgrading and deleting environments. A save only asks for a build, which `building` then makes."""

import threading
from typing import Any, NamedTuple

from django.db import transaction

from administration.actions.owners import first_owner, owner_role
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing.environment_requests import BuildRequest, read_request
from administration.publishing.environment_tests import FailedTest
from executor.core.errors import Failure, invalid_definition, mistake, printable
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.locks import Lock
from registry.models import Environment, Tool, ToolVersion
from registry.models.environments import BUILDING, READY

PERMISSION = "manage_environments"

build_requested = threading.Event()


class SavedEnvironment(NamedTuple):
    environment: Environment
    created: bool
    has_new_build: bool = False  # Calls run on another build from here on.


class FinishedBuild(NamedTuple):
    lock: Lock
    log: str


def require_may_read(reader: Identity) -> None:
    """An environment holds no secret, and any author may use any."""
    if not reader.may_somewhere(PERMISSION, *TOOL_PERMISSIONS):
        raise Failure("forbidden", f"Reading environments needs the edit_tools or {PERMISSION} permission.")


def find_environment(reader: Identity, name: str) -> Environment:
    require_may_read(reader)
    environment = Environment.objects.named(name).select_related("owner").first()
    if environment is None:
        raise Failure("not_found", f"There is no environment named '{printable(name, 80)}'.")
    return environment


def document_for(reader: Identity, environment: Environment) -> dict[str, Any]:
    failed = [FailedTest(*fields).text_for(reader) for fields in environment.failed_tests]
    return environment.summary() | {
        "hashes": environment.hashes,
        "error": "\n".join([environment.error, *failed]) or None,
        "log": environment.log,
    }


def owner_to_be(actor: Identity, name: str, document: Any, stored: Environment | None) -> str | None:
    """Return the role that will own the environment. Raises unless the actor may save it so."""
    require_somewhere(actor, PERMISSION, "Saving an environment")
    fields = document if isinstance(document, dict) else {}
    if stored:
        require(actor, PERMISSION, stored.owner_name, f"Changing the environment {name}")
        owner = fields.get("owner", stored.owner_name)
    else:
        owner = first_owner(actor, fields, PERMISSION)
    if not isinstance(owner, str | None):
        raise invalid_definition([mistake("owner", "Must be the name of a role, or null.")])
    require(actor, PERMISSION, owner and printable(owner, 80), "Saving this environment")
    return owner


def save_environment(
    actor: Identity, name: str, document: Any, built: FinishedBuild | None = None
) -> SavedEnvironment:
    """Create or replace an environment, and ask for a build unless the working one will do.

    `built` is that build, if it is made already. Then call this in `commit_if_tests_pass`.
    """
    with changing():
        stored = Environment.objects.named(name).select_for_update().first()  # A builder writes to it too.
        owner = owner_to_be(actor, name, document, stored)
        request = read_request(name, document, stored)
        role = owner_role(owner)
        before = stored.summary() if stored else None
        environment = stored or Environment(name=name)
        earlier_build = environment.build_id
        environment.owner = role
        environment.description = document.get("description") or ""
        if built:
            use_build(environment, request, built)
        elif not (stored and _is_being_built(stored, request)):
            _meet(environment, request)
        environment.save()
        log_change(
            actor, "update" if stored else "create", "environment", name, before, environment.summary()
        )
    return SavedEnvironment(environment, not stored, has_new_build=environment.build_id != earlier_build)


def _is_being_built(environment: Environment, request: BuildRequest) -> bool:
    """Saving the same packages again, as with a new description, does not start the build over."""
    running = BuildRequest.stored_in(environment)
    is_same = request.packages == running.packages and request.lock in (None, running.lock)
    return environment.status == BUILDING and is_same


def _meet(environment: Environment, request: BuildRequest) -> None:
    if environment.lock and request.is_met_by(environment):
        log = environment.log if environment.status == READY else "The working build stays."
        use_build(environment, request, FinishedBuild(environment.lock, log))
    else:
        _ask_for_build(environment, request)


def upgrade_environment(actor: Identity, name: str) -> Environment:
    """Ask for a build of the newest versions that the packages allow."""
    with changing():
        environment = find_environment(actor, name)
        require(actor, PERMISSION, environment.owner_name, f"Upgrading the environment {name}")
        before = environment.summary()
        _ask_for_build(environment, BuildRequest(environment.packages, None, []))
        environment.save()
        log_change(actor, "upgrade", "environment", name, before, environment.summary() | {"upgrade": True})
    return environment


def delete_environment(actor: Identity, name: str) -> None:
    """Refuses while a published version or a draft uses it."""
    with changing():
        environment = find_environment(actor, name)
        require(actor, PERMISSION, environment.owner_name, f"Deleting the environment {name}")
        if users := {version.tool_id for version in ToolVersion.objects.in_use().using_environment(name)}:
            tools = Tool.objects.filter(pk__in=users)
            visible = (tools.managed_by(actor) | tools.callable_by(actor)).order_by("name")
            names = ", ".join(visible.values_list("name", flat=True)[:10])
            count = "1 tool" if len(users) == 1 else f"{len(users):,} tools"
            raise Failure(
                "conflict",
                f"{name} is used by {count}{names and ': ' + names}. Archive those, or give them another environment.",
            )
        log_change(actor, "delete", "environment", name, environment.summary(), None)
        environment.delete()


def use_build(environment: Environment, request: BuildRequest, built: FinishedBuild) -> None:
    """Make this the working build. The caller saves the environment."""
    _reset(environment, BuildRequest(request.packages, None, []), READY, built.log)
    environment.build_id = built.lock.build_id
    environment.locked = built.lock.pins
    environment.hashes = built.lock.hashes
    environment.locked_for = request.packages


def _ask_for_build(environment: Environment, request: BuildRequest) -> None:
    _reset(environment, request, BUILDING, "")
    transaction.on_commit(build_requested.set)


def _reset(environment: Environment, request: BuildRequest, status: str, log: str) -> None:
    """A process that is building an earlier request finds its token gone, and stops."""
    request.store_in(environment)
    environment.status = status
    environment.log = log
    environment.error = ""
    environment.failed_tests = []
    environment.builder = ""
    environment.leased_until = 0
