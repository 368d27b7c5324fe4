"""How much memory a server takes, with all its processes."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.load import Target, load


def megabytes(process_id: int) -> float:
    """Returns the proportional set size (PSS) of a process and all its descendants."""
    process = Path(f"/proc/{process_id}")
    try:
        own_kilobytes = re.findall(r"(?m)^Pss: +(\d+)", (process / "smaps_rollup").read_text())
        children = [
            int(child) for file in process.glob("task/*/children") for child in file.read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return sum(map(int, own_kilobytes)) * 1024 / 1e6 + sum(map(megabytes, children))


def peak_megabytes(process_id: int, target: Target, seconds: int = 15) -> float:
    """Loads a server, and returns the highest of the readings taken meanwhile. Reading slows the server down."""
    peak = 0.0
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(load, target, seconds, 32)
        while not loading.done():
            peak = max(peak, megabytes(process_id))
            time.sleep(0.25)
        loading.result()
    return peak
