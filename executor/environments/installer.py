"""Resolves and installs wheels with uv, from the index that the operator has configured for uv."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from executor.environments.build_job import BuildFailed, BuildJob
from executor.environments.requirements import BadRequirement, read_lock
from registry.locks import Lock

OLDEST_PYTHON = "3.11"  # Toolcrib runs on this and later ones, so a lock covers them all.
# uv finds its index, credentials, proxy and certificates through these. It sees no other variable.
_UV_VARIABLE = re.compile(
    r"UV_\w+|XDG_\w+|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|(?i:(https?|all|no)_proxy)|NETRC|HOME|PATH"
)


def resolve(packages: Sequence[str], preferred: Sequence[str], scratch: Path, job: BuildJob) -> Lock:
    """Lock the packages for every platform. The `preferred` pins are kept as far as the packages allow."""
    wanted, resolved = scratch / "packages.in", scratch / "resolved.txt"
    wanted.write_text("\n".join(packages))
    own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    # Packages that have dropped the oldest Python can still be locked for this one and later ones.
    for python in dict.fromkeys((OLDEST_PYTHON, own_python)):
        job.say(f"Resolving for Python {python} and later.")
        resolved.write_text("\n".join(preferred))
        problem = _run_uv(
            ["compile", wanted, "--output-file", resolved, "--universal", "--python-version", python],
            ["--generate-hashes", "--no-header", "--no-annotate", "--quiet"],
            ["--no-emit-index-url", "--no-emit-find-links", "--no-emit-build-options", "--strip-extras"],
            scratch=scratch,
            job=job,
        )
        if problem is None:
            try:
                return read_lock(resolved.read_text())
            except BadRequirement as error:
                raise BuildFailed(
                    f"The packages depend on something that cannot be locked. {error}"
                ) from None
    raise BuildFailed(f"The packages could not be resolved.\n{problem}")


def install(lock: Lock, scratch: Path, job: BuildJob) -> Path:
    """Install exactly the lock into a new folder within `scratch`, and return that."""
    locked, target = scratch / "locked.txt", scratch / "packages"
    locked.write_text(lock.as_requirements())
    target.mkdir()
    job.say(f"Installing the build {lock.build_id}.")
    if problem := _run_uv(
        ["install", "--requirements", locked, "--target", target, "--require-hashes", "--no-deps"],
        ["--link-mode", "hardlink", "--no-compile-bytecode"],
        scratch=scratch,
        job=job,
    ):
        raise BuildFailed(f"The packages could not be installed.\n{problem}")
    job.check_size(target)
    for hook in target.glob("*.pth"):
        job.say(f"Leaving out {hook.name}, since a .pth file is never run.")
        hook.unlink()
    _compile(target, job)
    job.check_size(target)
    return target


def _compile(folder: Path, job: BuildJob) -> None:
    """A worker cannot write bytecode. With -I and -S, Python imports nothing from the folder that it compiles."""
    job.say("Compiling to bytecode.")
    command = [sys.executable, "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-x", "/tests/"]
    # Many packages hold a file that does not compile, such as a template, so a failure here means nothing.
    job.run(
        [*command, "--invalidation-mode", "unchecked-hash", "."], variables={}, cwd=folder, writes_to=folder
    )


def _run_uv(*arguments: Sequence[str | Path], scratch: Path, job: BuildJob) -> str | None:
    from uv import find_uv_bin

    command: list[str | Path] = [find_uv_bin(), "pip", *(each for group in arguments for each in group)]
    command += ["--no-build", "--no-sources", "--python", sys.executable, "--no-python-downloads"]
    command += ["--cache-dir", scratch / "cache", "--color", "never"]
    variables = {name: value for name, value in os.environ.items() if value and _UV_VARIABLE.fullmatch(name)}
    # A wrapped line could split an address, whose second half would then not be recognized and hidden.
    variables |= {"TMPDIR": str(scratch), "UV_NO_WRAP": "1"}
    # From any other folder, uv would take its settings from a project that happens to lie above.
    return job.run(command, variables=variables, cwd=Path("/"), writes_to=scratch)
