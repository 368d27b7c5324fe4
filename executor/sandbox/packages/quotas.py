"""Temporary folders, and the count of what each process writes to its own."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from executor.sandbox.packages.notifications import SystemCall
from executor.sandbox.packages.protocol import FOLDER_PREFIX, MAX_FILES, AfterCall

_BLOCK_BYTES = 4096


class TemporaryFolder:
    """Writes are counted before they happen. Deleting gives nothing back, since the file may still be open."""

    def __init__(self, parent: Path, max_bytes: int) -> None:
        self.path = Path(tempfile.mkdtemp(dir=parent))
        self.max_bytes = max_bytes
        self.bytes = self.files = 0  # In this call.
        self.earlier_bytes = 0
        self.has_refused = False
        self.has_shared_mapping = False

    def decide(self, call: SystemCall) -> int:
        """Count a system call that can take up space. Return the error with which it fails, or 0."""
        if call.name in ("write", "pwrite64"):
            return self._count(size=call.arguments[2])
        if call.name == "mmap":  # A shared mapping can write to all of its length, without a further call.
            self.has_shared_mapping = True
            return self._count(size=call.arguments[1])
        if call.name == "mremap":  # It could lengthen such a mapping. The C library copies if this fails.
            return errno.ENOMEM if self.has_shared_mapping else 0
        return self._count(files=1)

    def _count(self, files: int = 0, size: int = 0) -> int:
        size += -size % _BLOCK_BYTES  # After a seek, even one byte takes a block.
        if self.files + files > MAX_FILES or self.bytes + size > self.max_bytes:
            self.has_refused = True
            return errno.ENOSPC
        self.files += files
        self.bytes += size
        return 0

    def end_call(self) -> AfterCall:
        """Empty the folder, and renew the quota."""
        self.earlier_bytes += self.bytes
        if self.has_refused:
            return AfterCall.OVER_QUOTA
        # Only the worker's end is sure to free the deleted files that it holds open.
        if self.earlier_bytes > self.max_bytes // 4:
            return AfterCall.RETIRE
        try:
            for entry in self.path.iterdir() if self.files else ():
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
            if self.files and any(self.path.iterdir()):  # A thread of the worker is still at work.
                return AfterCall.RETIRE
        except OSError:
            return AfterCall.RETIRE
        self.bytes = self.files = 0
        return AfterCall.KEEP

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def claim(folder: Path) -> None:
    """Lock a supervisor's folder for this process's life, and remove those of supervisors that were killed."""
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    for other in folder.parent.glob(f"{FOLDER_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(other, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            # An empty one may be so new that its supervisor has yet to lock it.
            if os.fstat(descriptor).st_uid == os.getuid() and os.listdir(descriptor):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(other)
