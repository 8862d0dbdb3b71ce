"""What is measured from the many ways of printing steps, losses and other numbers."""

import itertools
import json
import shlex

import pytest

from components.core.errors import BadInputError
from components.core.logs import LogLine
from components.measure.measure import measure
from components.measure.parsers import Parser
from components.measure.suggestion import suggest
from components.spec.load import load_spec
from components.workloads.registry import open_workload
from tests.stored_runs import open_run, store_attempt

SPEC = "workload: {kind: command, command: x, parser: json}"
RUNS = itertools.count()


def paced(texts, seconds=0.5):
    """Each line comes `seconds` after the one before, unless it is a pair with its own delay."""
    pairs = [each if isinstance(each, tuple) else (seconds, each) for each in texts]
    times = itertools.accumulate(delay for delay, _ in pairs)
    return [
        (101 + time, text if isinstance(text, str) else json.dumps(text))
        for time, (_, text) in zip(times, pairs, strict=True)
    ]


def measured(logs, *overrides):
    run = open_run(SPEC, f"hardware.hosts={len(logs)}", *overrides, run_id=f"run-{next(RUNS)}")
    store_attempt(run, 0, [paced(log) for log in logs], start=100, end=1000)
    return measure(run)[0]


def timed(seconds, **fields):
    return [(each, {"step": step, "step_time_s": each} | fields) for step, each in enumerate(seconds, 1)]


def regex(pattern):
    return "workload.parser=regex", f"workload.pattern={pattern}"


@pytest.mark.parametrize(
    ("line", "overrides", "timing"),
    [
        ('{"step": %d, "step_time_ms": 50}', (), "reported"),
        ('{"step": %d, "steps_per_s": 20}', (), "reported"),
        ('{"step": %d}', (), "arrival"),
        ("I0101 w.py:48] [%d] steps_per_second=20.0", regex(r"\[(?P<step>\d+)\] \w+=(?P<steps_per_s>\S+)"), "reported"),
        ("iter %d: 50ms", regex(r"iter (?P<step>\d+): (?P<step_time_ms>\d+)"), "reported"),
        ("iter %d", regex(r"iter (?P<step>\d+)"), "arrival"),
    ],
)
def test_a_line_for_every_tenth_step_gives_the_time_of_one(line, overrides, timing):
    result = measured([[line % step for step in range(10, 70, 10)]], "workload.steps=60", *overrides)

    assert (result.outcome, result.environment.step_timing) == ("passed", timing)
    assert result.metrics["step_time_s"] == pytest.approx(0.05)


def test_bare_steps_are_ignored_in_a_log_that_has_timed_ones():
    result = measured([[{"step": 900}, {"step": 901}, *timed([1] * 6), {"step": 1, "accuracy": 1}]])

    assert (result.metrics["step_time_s"], result.hosts[0].last_step, result.notes) == (1, 6, [])


def test_steps_that_are_only_dispatched_share_the_wait_for_them():
    log = [(1.0 if step % 10 == 0 else 0.0001, {"step": step}) for step in range(61)]

    assert measured([log]).metrics["step_time_s"] == pytest.approx(0.1, rel=0.01)


def test_maxtexts_ramp_up_and_profiler_stay_out():
    ramp = [f"[Rampup Batch Size Phase], completed step: {step}, seconds: 0.1, loss: 9" for step in range(12)]
    full = [f"completed step: {step}, seconds: 0.4, total_weights: 8, loss: 8" for step in range(13, 18)]

    metrics = measured(
        [[*ramp, "completed profiler activation/deactivation step: 12", *full]], "workload.parser=maxtext"
    ).metrics

    assert [metrics[f"step_time_{each}s"] for each in ("", "mean_", "p90_")] == pytest.approx([0.4] * 3)


def test_the_mean_and_the_90th_percentile_show_what_the_median_hides():
    metrics = measured([timed([9] + [1.4, 1.4, 1, 1, 1] * 8)]).metrics

    assert [metrics[f"step_time_{each}s"] for each in ("", "mean_", "p90_")] == pytest.approx([1, 1.16, 1.4])


@pytest.mark.parametrize(
    ("between", "overrides"),
    [("Saving checkpoint", ()), ("eval loss 2.1", ()), ("sampling", ["workload.ignore=sampl"])],
)
def test_no_word_in_the_log_leaves_a_step_out(between, overrides):
    log = [line for step in range(1, 31) for line in [{"step": step}, *[(4.0, between)] * (step % 4 == 0)]]

    metrics = measured([log], *overrides).metrics

    assert metrics["step_time_s"] == 0.5
    assert [metrics["step_time_mean_s"], metrics["elapsed_per_step_s"]] == pytest.approx([0.5 + 7 * 4 / 29] * 2)


@pytest.mark.parametrize(
    "loss",
    [
        "NaN",
        "Infinity",
        "-Infinity",
        "1e999",
        '"nan"',
        '"-inf"',
        '"tensor(nan)"',
        '"Array(nan, dtype=float32)"',
        "nan",
        "[NaN]",
    ],
)
def test_a_loss_that_is_not_finite_on_any_host_is_invalid(loss):
    good = timed([1] * 6, loss=2)
    bad = [*good[:3], f'{{"step": 4, "step_time_s": 1, "loss": {loss}}}', *good[4:]]

    result = measured([good, bad], "workload.reporting=host-0")

    assert (result.outcome, "not finite" in result.reason, "on host 1" in result.reason) == ("invalid", True, True)


@pytest.mark.parametrize(
    ("lines", "overrides"),
    [
        (["step {0}] loss=%s aux={{}}", "step {0}] Average step time: 0.005 seconds"], ["workload.parser=axlearn"]),
        (["it {0} L=%s"], regex(r"it (?P<step>\d+) L=(?P<loss>[\d.]+)")),
        (["it {0}", "train_loss: %s"], regex(r"it (?P<step>\d+)")),
        (["", " 1%%| | {0}/900 [00:01<00:09, 9it/s, loss=%s]"], ["workload.parser=tqdm"]),
        (["", "{0}/900 ━━━━━━━━━━ 8s 5ms/step - loss: %s"], ["workload.parser=keras"]),
    ],
)
@pytest.mark.parametrize(("loss", "outcome"), [("2.5", "passed"), ("nan", "invalid"), ("inf", "invalid")])
def test_every_parser_sees_a_loss_that_is_not_finite(lines, overrides, loss, outcome):
    log = [
        line.format(step).replace("%s", loss if step > 400 else "3.0")
        for step in range(100, 701, 100)
        for line in lines
    ]

    assert measured([log], *overrides).outcome == outcome


@pytest.mark.parametrize(
    ("losses", "outcome"),
    [
        ([2, 2, 2, 2, 2, None, None], "invalid"),
        ([None, None, 2, None, None, 2, None, None], "passed"),
        ([None, None, 2, None, None, 2, None, None, None], "invalid"),
        ([2, 2, None, 2, 2], "passed"),
        ([None] * 6, "passed"),
    ],
)
def test_a_null_loss_is_a_failure_only_for_good(losses, outcome):
    log = [{"step": step, "step_time_s": 0.5, "loss": loss} for step, loss in enumerate(losses, 1)]

    assert measured([log]).outcome == outcome


def test_own_metrics_are_found_by_key_or_pattern_and_reduced():
    logs = [
        ["compiled in 1,204.5 s", *timed([1] * 5), *({"eval": {"acc": acc}} for acc in accuracies)]
        for accuracies in ([0.2, 0.9, 0.7], [0.1])
    ]
    wanted = {reduce: {"key": "eval.acc", "reduce": reduce} for reduce in ("last", "median", "min", "max")}
    wanted |= {"compile_s": {"pattern": r"compiled in (\S+)"}, "absent": {"key": "nothing"}}

    result = measured(logs, f"workload.metrics={json.dumps(wanted)}")

    assert [result.metrics.get(name) for name in wanted] == pytest.approx([0.7, 0.45, 0.1, 0.9, 1204.5, None])
    assert result.notes == ["There is no absent: no line has a number for workload.metrics.absent.key."]


@pytest.mark.parametrize(
    ("metric", "fix"),
    [
        ("mfu: {key: a}", "such as own_mfu"),
        ("outcome: {key: a}", "such as own_outcome"),
        ("'=cmd': {key: a}", "lower-case letters"),
        ("a: {}", "either `key`"),
        ("a: {pattern: acc}", "Put brackets around"),
    ],
)
def test_a_mistake_in_an_own_metric_is_told_its_fix(metric, fix):
    with pytest.raises(BadInputError, match=fix):
        load_spec(SPEC, [f"workload.metrics={{{metric}}}"])


@pytest.mark.parametrize(
    "line",
    [
        "iter %d: loss 2.31, time 500.00ms, mfu 9%%",
        "I0101 10:00:00.1 77 w.py:48] [%d] steps_per_second=2.0, train_loss=2.3",
        "Epoch 1 | Step %d/8 | 0.5 s/step",
        "completed step: %d, seconds: 0.500",
        "batch=%d",
    ],
)
def test_the_settings_that_are_suggested_for_an_unread_log_read_it(line):
    log = ["loading 3 shards", *(line % step for step in range(1, 9)), "done"]

    reason = measured([log]).reason
    suggested = shlex.split(reason.partition("which this reads: ")[2].partition(". Host 0's last")[0])

    assert f"The closest line is `{line % 8}`" in reason
    assert measured([log], *suggested).metrics["step_time_s"] == pytest.approx(0.5)


def test_plan_says_how_many_steps_axlearn_needs():
    def warnings(steps):
        return open_workload(load_spec(SPEC, ["workload.parser=axlearn", f"workload.steps={steps}"])).describe()

    assert "at least 400 steps" in warnings(300)["warnings"][0]
    assert warnings(400) == {}


@pytest.mark.parametrize(
    "line",
    [
        "step:{0}/900 loss:2.1 train_time:{1}ms step_avg:500ms",
        "step {0} elapsed {2} s, iter_time_s=0.5",
        "iteration {0}/ 900 | data (ms): 3 | elapsed time per iteration (ms): 500.0 | lr: 1e-4",
        "step={0} eta=90s tokens/s: 4096 time (s): 0.5",
        "step {0} tokens_per_sec=4096 dt_ms=500",
        "step {0} tokens/s: 50000 ms/step: 500",
        "step {0} step_time=500 msec",
        '{{"step": {0}, "time_ms": 500}}',
    ],
)
def test_a_time_is_found_by_the_unit_in_its_label_and_is_never_a_running_total(line):
    lines = [LogLine(0, line.format(step, 500 * step, step / 2)) for step in range(50, 550, 50)]

    found = suggest(lines)

    assert Parser(found.parser, found.pattern)(lines[-1]).seconds == 0.5


@pytest.mark.parametrize(
    "figure", ["time: {}ms", "tokens/sec: 5002", "images per second: 9", "step_time: 247285 us", "elapsed 103s"]
)
def test_a_running_total_a_rate_or_an_unknown_unit_is_no_step_time(figure):
    assert "step_time_" not in suggest(LogLine(0, f"step {n} {figure.format(43 * n)}") for n in range(1, 9)).pattern
