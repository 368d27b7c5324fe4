"""What a kind of tool must provide, and the traits by which the rest of Toolcrib treats it."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from executor.catalog.environments import EnvironmentState
from executor.catalog.lookup import Catalog
from executor.core.errors import Detail
from executor.kinds.editor import FormField, Starter
from executor.kinds.job import Job
from executor.kinds.step_graph import Step
from executor.schemas.builders import record
from registry.definitions import Caching, Effect, Plan, Schema


@dataclass(frozen=True)
class Submission:
    """What an author wrote, for a kind to check. A field that was left out or is malformed is None."""

    name: str
    spec: dict[str, Any]  # This fits the kind's `spec_schema`.
    parameters: Schema | None
    effect: Effect | None
    cache: Caching | None
    # Gives the address that a connection has, or is about to get. It is empty if there is no such connection.
    connection_url: Callable[[str], str]
    # Gives the state that an environment has, or is about to get. It is None if there is no such environment.
    environment: Callable[[str], EnvironmentState | None]


class Derived(TypedDict, total=False):
    """Values for the fields that an author may leave out. Their order is part of a version's digest."""

    description: str
    parameters: Schema
    effect: Effect


@dataclass
class Findings:
    """What a kind learned from a submission."""

    mistakes: list[Detail] = field(default_factory=list)
    derived: Derived = field(default_factory=Derived)
    plan: Plan = field(default_factory=Plan)


class Kind(abc.ABC):
    """Each trait defaults to its safe value, so a new kind declares only what it can promise."""

    title: str
    spec_schema: Schema

    # A confined tool reaches other systems and tools only through its Job, and only those in its plan. Toolcrib
    # then knows all that it did, can stop it at the deadline, and can run its saved tests without side effects.
    confined = False
    # It keeps a sandbox worker while it waits for the tools that it calls.
    holds_worker = False
    # The spec is set by `toolcrib sync` from the deployment's code, and not through the API, the editor or a file.
    from_deployment = False
    # A kind that derives a description, as from a docstring, need not demand one.
    requires_description = True
    # The results of the tools that it calls count against the request's total until it ends. A kind that hands
    # each one over to the tool's own code does not hold them.
    holds_nested_results = True
    # It overrides `ask_upstream`, so publishing must pause its transaction in order to ask.
    checks_upstream = False
    # It may tell `job.on_progress` how far it has come.
    reports_progress = False
    # The system behind it decides what a cancellation means, so even a write is cancelled when its client leaves.
    passes_on_cancellation = False

    form_fields: Sequence[FormField] = ()
    # Without a starter, the editor does not offer the kind for a new tool.
    starter: Starter | None = None
    # The editor shows this template above the form's fields.
    editor_template = ""

    @abc.abstractmethod
    def check(self, submission: Submission) -> Findings:
        """Finds the submission's mistakes. If there are none, it must derive `parameters` and `effect`."""

    @abc.abstractmethod
    def run(self, job: Job) -> Any:
        """Returns a JSON value, which may hold files, or a RichResult (see `executor.sdk.attachments`).

        Raises Failure, or TimeoutError at the deadline.
        """

    def steps(self, spec: dict[str, Any]) -> list[Step]:
        """The calls to other tools that every run makes, if they are known beforehand."""
        return []

    def rolls_back_trials(self, spec: dict[str, Any]) -> bool:
        """Whether the tool undoes all that it does if `job.is_trial`, so that a trial of a write is harmless."""
        return False

    def is_expected_to_fail(self, spec: dict[str, Any]) -> bool:
        """Whether the tool can fail in normal use, so that its description should tell a model when."""
        return True

    def ask_upstream(self, spec: dict[str, Any], catalog: Catalog) -> list[Detail]:
        """Mistakes that only the system behind the tool can find. Raises Failure if that cannot be asked."""
        return []


def closed_schema(properties: Schema) -> Schema:
    """The schema of an object that has all of these properties and no others."""
    return record(properties, *properties)
