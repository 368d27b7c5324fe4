"""Makes the process give the memory of a large request back to the system once that has ended."""

import ctypes
import platform

# These are the numbers of two options of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGE_BLOCK_BYTES = 2**20


def return_large_blocks() -> None:
    """Left alone, glibc learns to keep freed blocks of up to 32 MiB, in a separate heap for each few threads."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK_BYTES)  # glibc itself keeps the two in this ratio.
