"""The builds on this machine's disk, which all its processes share.

A build is made in a scratch folder, synced and then renamed, so one that exists is whole, even after a power cut.
"""

import contextlib
import fcntl
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from executor.core.config import config
from executor.environments import installer
from executor.environments.build_job import BuildFailed, BuildJob
from registry.locks import Lock

ROOT = Path(config.data_dir).expanduser().absolute() / "environments"
# A call that began on a replaced build may run for an hour, and its template process idles on after that.
KEEP_UNUSED_SECONDS = 2 * 3600
_SCRATCH = "scratch-"
_SYNCING_THREADS = 16


def folder_of(build_id: str) -> Path:
    """Wheels are made for one Python and platform, and a data folder may outlast both."""
    return ROOT / f"{build_id}-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def resolve(packages: Sequence[str], preferred: Sequence[str], job: BuildJob) -> Lock:
    with _reporting_disk_errors(), _scratch_folder() as scratch:
        return installer.resolve(packages, preferred, scratch, job)


def install(lock: Lock, job: BuildJob) -> None:
    """Install the build, unless this machine has it. Of several processes, one installs and the others wait."""
    folder = folder_of(lock.build_id)
    with _reporting_disk_errors(), _open_lock_file(lock.build_id) as lock_file:
        while not _try_to_lock(lock_file):
            job.check_time()
            time.sleep(0.05)
        if folder.exists():
            job.say(f"The build {lock.build_id} is installed already.")
        else:
            _remove_abandoned_scratch()
            with _scratch_folder() as scratch:
                installed = installer.install(lock, scratch, job)
                _sync_tree(installed, job)
                installed.rename(folder)
        os.utime(folder)


def _sync_tree(folder: Path, job: BuildJob) -> None:
    """A build has thousands of files, and a disk commits those that wait at the same time together."""

    def sync(path: Path) -> None:
        job.check_time()
        with _opened(path, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)

    with ThreadPoolExecutor(_SYNCING_THREADS) as threads:
        list(threads.map(sync, [folder, *folder.rglob("*")]))


def remove_unused(in_use: Iterable[str]) -> None:
    """Mark these builds as used now, and remove those that no process has marked for a long time."""
    if not ROOT.exists():
        return
    for build_id in in_use:
        with contextlib.suppress(FileNotFoundError):
            os.utime(folder_of(build_id))
    for folder in ROOT.glob("[0-9a-f]" * 16 + "-*"):
        with contextlib.suppress(FileNotFoundError), _open_lock_file(folder.name[:16]) as lock_file:
            if _try_to_lock(lock_file) and folder.stat().st_mtime < time.time() - KEEP_UNUSED_SECONDS:
                # It is renamed first, so that no half-removed build is taken for a whole one.
                with _scratch_folder() as scratch:
                    folder.rename(scratch / "unused")
    _remove_abandoned_scratch()


@contextlib.contextmanager
def _reporting_disk_errors() -> Iterator[None]:
    try:
        ROOT.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise BuildFailed(f"The server could not write the build: {error.strerror or error}.") from None


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_lock_file(build_id: str) -> contextlib.AbstractContextManager[int]:
    """The file is empty and stays. If it were removed, two processes could lock different files of one name."""
    return _opened(ROOT / f".{build_id}.lock", os.O_CREAT | os.O_RDWR)


def _try_to_lock(descriptor: int) -> bool:
    """The lock ends when the descriptor is closed, and so also when its process is killed."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    """It is locked while in use, which tells it apart from one that a killed process has left."""
    with contextlib.ExitStack() as stack:
        with _open_lock_file("scratch") as guard:
            fcntl.flock(guard, fcntl.LOCK_SH)
            folder = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=ROOT))
            _try_to_lock(stack.enter_context(_opened(folder, os.O_RDONLY)))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def _remove_abandoned_scratch() -> None:
    with _open_lock_file("scratch") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)  # So no folder is seen between being made and being locked.
        folders = list(ROOT.glob(f"{_SCRATCH}*"))
    for folder in folders:
        with contextlib.suppress(FileNotFoundError), _opened(folder, os.O_RDONLY) as descriptor:
            if _try_to_lock(descriptor):
                shutil.rmtree(folder, ignore_errors=True)
