"""The exact packages of an environment."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Lock:
    pins: list[str]  # Each is NAME==VERSION, with a marker if only some platforms or Pythons need it.
    hashes: dict[str, list[str]]  # For each NAME==VERSION, the SHA-256 of every file that may be installed.

    @property
    def build_id(self) -> str:
        return hashlib.sha256(self.as_requirements().encode()).hexdigest()[:16]

    def as_requirements(self) -> str:
        """The text of a requirements file."""
        return "".join(
            pin + "".join(f" --hash=sha256:{digest}" for digest in self.hashes[release_of(pin)]) + "\n"
            for pin in self.pins
        )


def release_of(pin: str) -> str:
    """Return the NAME==VERSION of a pin, without its marker."""
    return pin.partition(";")[0].strip()
