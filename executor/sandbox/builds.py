"""What the sandbox needs to know of an environment's packages, once they are installed on this machine."""

from pathlib import Path
from typing import NamedTuple


class Build(NamedTuple):
    id: str  # A hash of the locked versions, so it is the same on every machine.
    environment: str  # The environment's name, for messages.
    folder: Path  # The installed packages, laid out as in site-packages. Nothing changes it after the build.
