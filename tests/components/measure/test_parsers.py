import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.core.errors import BadInputError
from components.core.logs import MAX_LINE_BYTES, LogLine
from components.measure.parsers import Parser, wanted_lines
from components.spec.load import load_spec

PATTERN = r"it (?P<step>\d+) took (?P<step_time_s>\S+)"
LINES = {
    "json": ('{"step": 7, "step_time_s": 1.5, "loss": 2.25, "extra": {"a": 1}}', 2.25),
    "maxtext": (
        "completed step: 7, seconds: 1.500, TFLOP/s/device: 0.024, Tokens/s/device: 715.214, total_weights: 2048, "
        "loss: 2.250, lm_loss: 9.0",
        2.25,
    ),
    "axlearn": ("gpt_trainer process   0 step        7] Average step time: 1.5 seconds", None),
    "regex": ("it 7 took 1.5", None),
}


def parse(name, text):
    return Parser(name, PATTERN if name == "regex" else None)(LogLine(9.0, text))


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize(
    "dressed",
    [
        "{}",
        "I1225 02:00:01.5 1401 logger.py:185] {}",
        "[rank {{0}}] {} ",
        "\x1b[1;32m{}\x1b[0m",
        "{}\r",
        " 10%|#  |\r{}\r 20%|## |",
        "\ufffd\ufffd {}",
        "x" * 60_000 + " {}",
    ],
    ids=["bare", "prefix", "braces", "colour", "crlf", "redrawn", "not-utf-8", "long"],
)
def test_a_step_is_found_however_the_line_is_dressed(name, dressed):
    line, loss = LINES[name]

    step = parse(name, dressed.format(line))

    assert (step.step, step.seconds, step.loss, step.t) == (7, 1.5, loss, 9.0)


def test_a_loss_that_is_not_a_number_is_kept_for_evaluation_to_refuse():
    assert math.isnan(parse("maxtext", "completed step: 1, seconds: 2, total_weights: 1, loss: nan").loss)
    assert math.isnan(parse("json", '{"step": 1, "step_time_s": 2, "loss": NaN}').loss)


@pytest.mark.parametrize(
    "line",
    [
        '{"step": 1.5, "step_time_s": 1}',
        '{"step": 1, "step_time_s": -1}',
        '{"step": 1, "steps_per_s": 0}',
        '{"step": 1e400, "step_time_s": 1}',
        '{"step": 1, "step_time_s": 1',
        '"step_time_s"' + '{"a":' * (MAX_LINE_BYTES // 5),
    ],
    ids=range(6),
)
def test_a_line_that_only_resembles_a_step_is_ignored(line):
    assert parse("json", line) is None


@given(st.sampled_from(sorted(LINES)), st.integers(0, 200), st.text())
def test_no_damage_to_a_line_raises_or_gives_an_impossible_step(name, cut, noise):
    line = LINES[name][0]

    step = parse(name, line[:cut] + noise + line[cut:])

    assert step is None or (step.step >= 0 and 0 <= step.seconds < math.inf)


@pytest.mark.parametrize("name", ["json", "maxtext", "axlearn"])
def test_a_parser_reads_the_line_that_it_asks_for(name):
    assert Parser(name)(LogLine(0, wanted_lines(name).split("`")[1])).seconds == 1.2


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ("pattern: x, steps: 5", "Set `parser: regex`"),
        ("parser: regex", "needs a workload.pattern"),
        ("parser: regex, pattern: '(?<step>.) (?<step_time_s>.)'", "write (?P<step>...)"),
    ],
)
def test_a_mistake_with_a_pattern_is_told_its_fix(keys, fix):
    with pytest.raises(BadInputError) as raised:
        load_spec(f"workload: {{kind: command, command: x, {keys}}}")
    assert fix in str(raised.value)
