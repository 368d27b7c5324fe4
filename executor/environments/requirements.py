"""Checks requirements and locks, so that uv is given only names and versions: no address, path or option."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from executor.core.errors import printable
from registry.locks import Lock, release_of

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# A marker's quoted text may hold anything, and uv acts on ${VARIABLE}, # and an option wherever it finds one.
_PLAIN_TEXT = re.compile(r"""[\w.,\[\]()<>=!~*+;'" -]+""", re.ASCII)
_OPTION = re.compile(r"(^|\s)-")
_FILE_NAME = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|tar\.\w+)$", re.IGNORECASE)
_SHA256 = re.compile(r"[0-9a-f]{64}")
_HASH_OPTION = re.compile(r"--hash=(\w+):(\w+)")


class BadRequirement(ValueError):
    pass


def parse_requirement(text: str) -> "Requirement":
    from packaging.requirements import InvalidRequirement, Requirement

    text = text.strip()
    shown = f"'{printable(text, 100)}'"
    if "@" in text or "/" in text or "\\" in text or text.startswith("."):
        # It is not quoted, since an address may hold a password.
        raise BadRequirement("An address or a path is not accepted. Name a package, as in pandas>=3.")
    if _OPTION.search(text):
        raise BadRequirement("An installer's option is not accepted. Name a package, as in pandas>=3.")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or not _PLAIN_TEXT.fullmatch(text) or "===" in text:
        raise BadRequirement(f"{shown} is not a requirement. Write one, as in pandas or pandas>=3,<4.")
    if _FILE_NAME.search(requirement.name):
        raise BadRequirement(f"{shown} names a file, which is not accepted. Name a package, as in pandas>=3.")
    return requirement


def parse_pin(text: str) -> str:
    """Return NAME==VERSION and any marker, spelled in one way."""
    from packaging.utils import canonicalize_name

    requirement = parse_requirement(text)
    version = str(requirement.specifier)
    if requirement.extras or not re.fullmatch(r"==[^,*]+", version):
        raise BadRequirement(f"'{printable(text, 100)}' is not one exact version, as in pandas==3.0.1.")
    marker = "; " + str(requirement.marker).replace('"', "'") if requirement.marker else ""
    return f"{canonicalize_name(requirement.name)}{version}{marker}"


def make_lock(pins: Iterable[str], hashes: Mapping[str, Sequence[str]]) -> Lock:
    """The order of the pins and the hashes means nothing, so it does not change the build's id."""
    given = {parse_pin(release): digests for release, digests in hashes.items()}
    parsed = sorted({parse_pin(pin) for pin in pins})
    kept = {}
    for release in map(release_of, parsed):
        digests = given.get(release)
        if not digests or not all(map(_SHA256.fullmatch, digests)):
            raise BadRequirement(f"{release} needs the SHA-256 of its files, each as 64 hexadecimal digits.")
        kept[release] = sorted(set(digests))
    return Lock(parsed, kept)


def read_lock(text: str) -> Lock:
    """Read what uv has resolved. An index is not trusted, so this is checked as an author's lock is."""
    pins = []
    hashes: dict[str, list[str]] = {}
    for line in text.replace("\\\n", " ").splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            pin = _HASH_OPTION.sub("", line).strip()
            pins.append(pin)
            digests = [digest for algorithm, digest in _HASH_OPTION.findall(line) if algorithm == "sha256"]
            hashes.setdefault(release_of(pin), []).extend(digests)
    return make_lock(pins, hashes)


def unmet(packages: Iterable[str], lock: Lock) -> list[str]:
    """Return the requirements for which the lock has no fitting version."""
    from packaging.utils import canonicalize_name

    versions: dict[str, list[str]] = {}
    for release in lock.hashes:
        name, _, version = release.partition("==")
        versions.setdefault(name, []).append(version)

    def is_met(requirement: "Requirement") -> bool:
        pinned = versions.get(canonicalize_name(requirement.name), [])
        if requirement.marker and not pinned:  # The marker may hold on no platform that the lock covers.
            return not requirement.marker.evaluate()
        return any(requirement.specifier.contains(version, prereleases=True) for version in pinned)

    return [package for package in packages if not is_met(parse_requirement(package))]
