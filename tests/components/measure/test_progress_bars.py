"""The real tqdm's bars, drawn on a clock that the test moves."""

import re

import pytest
import tqdm.std

from components.measure.measure import measure
from tests.stored_runs import open_run, store_attempt


class Program:
    """Its output, stamped as a target does it."""

    encoding = "utf-8"

    def __init__(self):
        self.now, self.lines, self._partial = 101.0, [], ""

    def write(self, text):
        *lines, self._partial = re.split(r"[\r\n]", self._partial + text)
        self.lines += [(self.now, line) for line in lines]

    def flush(self):
        pass

    def steps(self, count, seconds, **options):
        for step in tqdm.std.tqdm(iter(range(count)), file=self, **{"total": count} | options):
            self.now += seconds
            yield step

    def bar(self, count, seconds, **options):
        list(self.steps(count, seconds, **options))


def without_a_total(program):
    program.bar(80, 0.03, total=None, unit="batch")


def in_epochs(program):
    for _ in program.steps(4, 0, desc="epochs"):
        program.bar(20, 0.03, leave=False)


def after_long_preparation(program):
    program.bar(500, 0.02, desc="Tokenizing the train split")
    program.bar(900, 0.01, unit="B", unit_scale=True)
    program.bar(80, 0.03)


def with_a_nameless_evaluation(program):
    for step in program.steps(80, 0.03):
        if step % 20 == 10:
            program.bar(100, 0.01, leave=False)


def among_other_lines(program):
    for step in program.steps(80, 0.03):
        program.write(f"batch {step} is done\n")


@pytest.mark.parametrize(
    "train", [without_a_total, in_epochs, after_long_preparation, with_a_nameless_evaluation, among_other_lines]
)
def test_the_training_bar_gives_the_step_time(train, monkeypatch):
    program, run = Program(), open_run("workload: {kind: command, command: x, parser: tqdm}", "hardware.hosts=1")
    monkeypatch.setattr(tqdm.std, "time", lambda: program.now)
    monkeypatch.setattr(tqdm.std.tqdm, "monitor_interval", 0)
    train(program)
    store_attempt(run, 0, [program.lines], start=100, end=200)

    result = measure(run)[0]

    assert (result.outcome, result.hosts[0].last_step) == ("passed", 80)
    assert result.metrics["step_time_s"] == pytest.approx(0.03, rel=0.001)
    evaluating = 4 / 76 * (train is with_a_nameless_evaluation)
    assert result.metrics["elapsed_per_step_s"] == pytest.approx(0.03 + evaluating, rel=0.001)


def test_the_lines_that_levanter_logs_in_place_of_a_bar_are_timed():
    line = "INFO :: Progress on:train {}it/60.0it rate:24.9it/s remaining:00:01 elapsed:00:00 postfix:loss=3.2"
    log = [(101 + step / 25, line.format(f"{step:.1f}")) for step in range(0, 61, 10)]
    store_attempt(
        run := open_run("workload: {kind: command, command: x, parser: tqdm}"), 0, [log] * 2, start=100, end=200
    )

    assert measure(run)[0].metrics["step_time_s"] == pytest.approx(0.04, rel=0.001)
