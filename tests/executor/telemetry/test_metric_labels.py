"""The processes of one server agree on which tools have a label of their own, even when they ask at once."""

import subprocess
import sys
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from tests.servers import ROOT

ROUNDS = 500

# Each round frees one more label, and two processes then count a call at the same moment.
COMPETE_FOR_THE_LAST_LABEL = """
import dataclasses, multiprocessing, sys
from executor.telemetry import metrics

def count_calls(prefix):
    metrics.start()
    for limit in range(1, int(sys.argv[1]) + 1):
        metrics.config = dataclasses.replace(metrics.config, metrics_tools=limit)
        barrier.wait()
        metrics.count_call(f"{prefix}_{limit}", "rest", "ok", 0.001)

multiprocessing.set_start_method("fork")
barrier = multiprocessing.Barrier(2, timeout=30)
with metrics.shared_folder():
    processes = [multiprocessing.Process(target=count_calls, args=[prefix]) for prefix in sys.argv[2:]]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.stdout.buffer.write(metrics.exposition())
"""


def calls_by_label(*prefixes):
    command = [sys.executable, "-c", COMPETE_FOR_THE_LAST_LABEL, str(ROUNDS), *prefixes]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert run.stderr == ""
    samples = [each for family in text_string_to_metric_families(run.stdout) for each in family.samples]
    return {each.labels["tool"]: each.value for each in samples if each.name == "toolcrib_calls_total"}


def test_a_tool_has_the_same_label_in_every_process():
    calls = calls_by_label("tool", "tool")
    assert "(other)" not in calls
    assert Counter(calls.values()) == {2: ROUNDS}


def test_two_tools_cannot_both_take_the_last_label():
    calls = calls_by_label("left", "right")
    assert calls.pop("(other)") == ROUNDS
    assert len(calls) == ROUNDS
