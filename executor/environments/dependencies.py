"""Finds the dependencies that an installed build lacks. It reads the packages' metadata, and imports nothing."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from executor.core.errors import printable

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def unmet_dependencies(packages: Iterable[str], folder: Path) -> list[str]:
    """Follow the packages and their extras on this platform. Each entry reads like "pandas needs numpy>=2"."""
    from importlib.metadata import distributions

    from packaging.utils import canonicalize_name

    installed = {canonicalize_name(each.name): each for each in distributions(path=[str(folder)])}
    pending = [("the environment", requirement) for requirement in _applicable(packages, "")]
    followed, unmet = set(), set()
    while pending:
        dependent, requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        found = installed.get(name)
        if found is None or not requirement.specifier.contains(found.version, prereleases=True):
            unmet.add(printable(f"{dependent} needs {requirement.name}{requirement.specifier}", 200))
            continue
        for extra in ("", *requirement.extras):
            if (name, extra) not in followed:
                followed.add((name, extra))
                pending += [(name, each) for each in _applicable(found.requires or (), extra)]
    return sorted(unmet)


def _applicable(lines: Iterable[str], extra: str) -> Iterator["Requirement"]:
    from packaging.requirements import Requirement

    for line in lines:
        with contextlib.suppress(ValueError):  # uv accepts some misspelt requirements that old wheels have.
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                yield requirement
