import math
import random

import pytest

from components.measure.series import Series
from components.measure.stragglers import find_stragglers
from components.store.result import HostResult
from tests.cli import meshmark_json


def series(hosts, delay, steps=40):
    noise = random.Random(0)
    own = [[noise.uniform(0, 0.005) + delay(host, step) for step in range(steps)] for host in range(hosts)]
    seconds = [1 + max(column) for column in zip(*own, strict=True)]
    return Series(steps=range(steps), left_out=[step < 2 for step in range(steps)], seconds=seconds, own_seconds=own)


@pytest.mark.parametrize(
    ("hosts", "delay", "named"),
    [
        (2, lambda host, step: 0.5 * (host == 0), [0]),
        (64, lambda host, step: 0.5 * (host in (7, 9)), [7, 9]),
        (4, lambda host, step: 0.5 * (host == 3 and step >= 36), [3]),
        (4, lambda host, step: 0.5 * (host == 1 and step % 3 == 0), [1]),
        (4, lambda host, step: math.nan if host == 2 else 0.5 * (host == 1), [1]),
        (4, lambda host, step: 5.0 * (host == 1 and step in (0, 1, 20)), []),
        (4, lambda host, step: 0.05 * (host == 1), []),
        (4, lambda host, step: 0.5, []),
        (1, lambda host, step: 0.5, []),
    ],
)
def test_only_a_lasting_delay_of_some_hosts_names_them(hosts, delay, named):
    assert list(find_stragglers(series(hosts, delay), [])) == named


def test_a_slow_device_is_named_but_not_a_noisy_one():
    hosts = [
        HostResult(host=host, metrics={"host_matmul_tflops": usual, "host_best_matmul_tflops": best})
        for host, (usual, best) in enumerate([(600, 680), (440, 500), (300, 675), (590, 670)])
    ]
    assert find_stragglers(Series(), hosts) == {
        1: "Host 1 multiplies matrices at 440 TFLOP/s, where its peers reach 590."
    }


def test_the_pipeline_names_the_host_that_a_drill_slows():
    shape = "workload.model.layers=1", "workload.sequence_length=16", "workload.steps=8", "workload.held_out_batches=0"
    result = meshmark_json("run", "llm-tiny", *shape, "faults=[{kind: slow, host: 1, step: 3}]", timeout=500)
    assert result["stragglers"] == [1]
