"""Ids for calls, requests and approvals."""

import random
import time


def new_id() -> str:
    """A version 7 UUID. Ids made close in time sort close together, which keeps the log's indexes compact."""
    milliseconds = f"{time.time_ns() // 1_000_000:012x}"
    noise = f"{random.getrandbits(72):018x}"
    return f"{milliseconds[:8]}-{milliseconds[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"
