"""Checks an environment's document, and builds what it asks for."""

import dataclasses
from collections.abc import Callable
from typing import Any

from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.core.errors import Detail, invalid_definition, mistake
from executor.environments import requirements, store
from executor.environments.build_job import BuildFailed, BuildJob
from executor.environments.dependencies import unmet_dependencies
from registry.locks import Lock, release_of
from registry.models import Environment
from registry.names import ROLE_NAME

_MAX_NAMED_DEPENDENCIES = 20


@dataclasses.dataclass(frozen=True)
class BuildRequest:
    packages: list[str]
    lock: Lock | None  # If this is set, exactly it is installed, and nothing is resolved.
    preferred: list[str]  # Otherwise resolving keeps these pins where it can.

    @classmethod
    def stored_in(cls, environment: Environment) -> "BuildRequest":
        lock = Lock(**environment.requested_lock) if environment.requested_lock else None
        return cls(environment.packages, lock, environment.preferred)

    def store_in(self, environment: Environment) -> None:
        environment.packages = self.packages
        environment.requested_lock = dataclasses.asdict(self.lock) if self.lock else None
        environment.preferred = self.preferred

    def is_met_by(self, environment: Environment) -> bool:
        """Whether the working build is what this asks for."""
        if self.lock:
            return self.lock.build_id == environment.build_id
        return bool(environment.build_id) and set(self.packages) == set(environment.locked_for)

    def build(self, job: BuildJob, working: Lock | None) -> Lock:
        """Install it on this machine. This takes long, so hold no transaction."""
        lock = self.lock or store.resolve(self.packages, self.preferred, job)
        if working and not self.lock:
            # A version that stays keeps its hashes, so the index cannot slip other files in with a change.
            kept = {release: working.hashes.get(release, hashes) for release, hashes in lock.hashes.items()}
            lock = Lock(lock.pins, kept) if self.preferred else lock
        store.install(lock, job)
        if self.lock and (unmet := unmet_dependencies(self.packages, store.folder_of(lock.build_id))):
            raise BuildFailed(
                f"The lock is incomplete: {'; '.join(unmet[:_MAX_NAMED_DEPENDENCIES])}. "
                "Leave out locked, to resolve the packages anew."
            )
        return lock


def read_request(name: str, document: Any, stored: Environment | None) -> BuildRequest:
    """Raises `invalid_definition` with all of the document's mistakes."""
    mistakes = name_mistakes(name, document, ROLE_NAME) + documents.mistakes_in(
        document, documents.ENVIRONMENT
    )
    if mistakes:
        raise invalid_definition(mistakes)
    mistakes += _mistakes_in_list(document, "packages", requirements.parse_requirement)
    mistakes += _mistakes_in_list(document, "locked", requirements.parse_pin)
    if mistakes:
        raise invalid_definition(mistakes)
    packages = list(dict.fromkeys(package.strip() for package in document["packages"]))
    pins = sorted(map(requirements.parse_pin, document.get("locked", ())))
    # If someone has edited the packages and not the lock, the lock only says which versions to keep.
    if not pins or set(document.get("locked_for", packages)) != set(packages):
        return BuildRequest(packages, None, pins or (stored.locked if stored else []))
    known_hashes = stored.hashes if stored else {}
    hashes = document.get("hashes") or {each: known_hashes.get(each, []) for each in map(release_of, pins)}
    try:
        lock = requirements.make_lock(pins, hashes)
    except requirements.BadRequirement as error:
        raise invalid_definition([mistake("hashes", f"{error} Or leave out locked.")]) from None
    if unmet := requirements.unmet(packages, lock):
        message = (
            f"It has no version that fits {', '.join(unmet)}. Leave it out, to resolve the packages anew."
        )
        raise invalid_definition([mistake("locked", message)])
    return BuildRequest(packages, lock, [])


def _mistakes_in_list(document: dict[str, Any], field: str, parse: Callable[[str], object]) -> list[Detail]:
    mistakes = []
    for index, text in enumerate(document.get(field, ())):
        try:
            parse(text)
        except requirements.BadRequirement as error:
            mistakes.append(mistake(f"{field}[{index}]", str(error)))
    return mistakes
