import csv
import json
import shutil
import time
from pathlib import Path

import pytest

from components.measure.measure import measure
from components.run.finalize import finalize
from components.run.prune import prune
from components.run.sides import read_sides
from tests.cli import meshmark, meshmark_json
from tests.components.measure.test_measure import LLM, log
from tests.stored_runs import open_run, store_attempt

LINES = [(101 + step, json.dumps({"step": step, "step_time_s": 0.9, "loss": 2.5})) for step in range(1, 6)]
SECOND_ROW = {"host": 0, "attempt": 0, "process": 0, "step": 2, "time": 103, "step_time_s": 0.9, "reported_s": 0.9}
SECOND_ROW |= {"elapsed_s": 1, "own_s": None, "loss": 2.5, "left_out": None}


@pytest.fixture
def run():
    store_attempt(
        run := open_run("workload: {kind: command, command: x, parser: json}"), 0, [LINES], start=100, end=110
    )
    finalize(run)
    return run


def test_the_table_and_its_chart_survive_prune(run):
    assert list(prune(run.blobs, time.time() + 1, print, dry_run=False))

    rows = meshmark_json("steps", "run")

    assert (len(rows), rows[0]["left_out"], rows[1]) == (5, "warm-up", SECOND_ROW)
    assert [row["step"] for row in csv.DictReader(meshmark("steps", "run").stdout.splitlines())] == list("12345")
    assert "polyline" in read_sides(run, run, ("a", "b")).figure()


def test_a_stored_table_of_format_1_opens(run):
    shutil.copy(Path(__file__).with_name("steps-1.npz"), run.uri("steps.npz"))
    run.blobs.remove(run.name("attempts"))

    assert meshmark_json("steps", "run")[1] == SECOND_ROW


def test_a_run_without_a_table_gets_one_from_its_logs_and_a_damaged_one_is_named(run):
    run.blobs.remove(run.name("steps.npz"))
    assert meshmark_json("steps", "run")[1] == SECOND_ROW

    run.blobs.write(run.name("steps.npz"), b"PK")
    assert "steps.npz is damaged" in meshmark_json("steps", "run", exit_code=4)["error"]


def test_profiled_steps_and_the_writing_of_the_profile_are_in_no_time():
    records = log(101, range(1, 11), save_after=[6])  # The pause stands for the writing.
    store_attempt(run := open_run("hello", LLM, "workload.profile_steps=[5, 6]"), 0, [records] * 2, start=100, end=130)

    result, table = measure(run)

    assert [row["step"] for row in table.rows() if row["left_out"] == "profiled"] == [5, 6, 7] * 2
    assert result.metrics["elapsed_per_step_s"] == 1
