"""Counts the work that Python code does, so that a test of cost does not depend on the machine's speed."""

import contextlib
import sys
import tracemalloc
from dataclasses import dataclass


@dataclass
class Work:
    calls: int = 0  # Calls of functions, including built-in ones.
    peak_bytes: int = 0


@contextlib.contextmanager
def counting_calls():
    work = Work()

    def count(frame, event, argument):
        if event in ("call", "c_call"):
            work.calls += 1

    previous = sys.getprofile()
    sys.setprofile(count)
    try:
        yield work
    finally:
        sys.setprofile(previous)


@contextlib.contextmanager
def counting_memory():
    work = Work()
    tracemalloc.start()
    try:
        yield work
        work.peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
