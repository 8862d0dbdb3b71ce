"""Made-up runs for reports to show."""

from components.campaigns.suites.sweep import sweep_points
from components.gate.acceptance import accept
from tests.components.gate.runs import SPEC, make_series, noisy

OLD = {"commit": "4f1c09be77d2", "jax": "0.10.2", "driver": "550.90.07"}


def regressed_run(bench):
    """A speed-up, then a regression in its third run, and a host that slows down half way."""
    words = ("name=llm-nightly", "hardware.hosts=8")
    bench.runs(noisy(14, 2.3) + noisy(16, 2.06, seed=1), *words, environment=OLD)
    new = OLD | {"commit": "a93e5d0c18b6", "jax": "0.11.0"}
    bench.runs([2.37, 2.35], *words, environment=new)
    result = bench.run(
        2.36,
        *words,
        environment=new,
        metrics={"tokens_per_s": 888_600, "mfu": 0.412, "goodput": 0.73, "cost": 62.4, "cost_per_million_tokens": 0.22},
        time={"waiting": 12, "startup": 21, "compilation": 40, "productive": 233, "checkpointing": 13, "restart": 0},
        stragglers=[5],
    )
    return result, make_series(hosts=8, steps=100, seconds=2.06, straggler=5)


def fleet(bench):
    regressed_run(bench)
    accept(bench.blobs, bench.runs([*noisy(8, 0.4), 0.5], "name=small")[-1])
    bench.runs(noisy(4, 0.5), "name=small")
    bench.run(None, "name=broken", outcome="failed", reason="Host 1 exited with code 9.")
    points = sweep_points(SPEC, ["hardware.hosts=1,32,64", "workload.batch_per_device=8,8,4"], paired=True)
    for point, seconds in zip(points, [2.06, 3.03, 3.92], strict=True):
        bench.run(seconds, *point.overrides)
