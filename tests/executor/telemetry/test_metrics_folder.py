"""Processes that use the folder of metrics at the same moment."""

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

# A server that looks for abandoned folders locks each for a moment. Here it finds one that has just been made.
START_BESIDE_ANOTHER_SERVER = """
import fcntl, os, tempfile, threading
from executor.telemetry import metrics

def make_and_lock(make=tempfile.mkdtemp, **options):
    folder = make(**options)
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    threading.Timer(0.2, os.close, [descriptor]).start()
    return folder

tempfile.mkdtemp = make_and_lock
with metrics.shared_folder():
    print("started")
"""


def output_of(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert run.stderr == ""
    return run.stdout


def calls_by_label(*prefixes):
    exposition = output_of(COMPETE_FOR_THE_LAST_LABEL, str(ROUNDS), *prefixes)
    samples = [each for family in text_string_to_metric_families(exposition) for each in family.samples]
    return {each.labels["tool"]: each.value for each in samples if each.name == "toolcrib_calls_total"}


def test_a_tool_has_the_same_label_in_every_process():
    calls = calls_by_label("tool", "tool")
    assert "(other)" not in calls
    assert Counter(calls.values()) == {2: ROUNDS}


def test_two_tools_cannot_both_take_the_last_label():
    calls = calls_by_label("left", "right")
    assert calls.pop("(other)") == ROUNDS
    # Totals would not show the fault, since a round with two winners is followed by one with none.
    assert sorted(int(label.rpartition("_")[2]) for label in calls) == list(range(1, ROUNDS + 1))


def test_two_servers_can_start_at_once():
    assert output_of(START_BESIDE_ANOTHER_SERVER) == "started\n"
