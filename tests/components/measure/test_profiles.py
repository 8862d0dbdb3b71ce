import gzip
import subprocess
import sys

from components.measure.profiles import changed_operations, operation_times
from tests.stored_runs import open_run

PROGRAM = """
import sys, jax, jax.numpy as jnp
for folder, step in zip(sys.argv[1:], (lambda x: x + 1, lambda x: jnp.sort(x + 1))):
    step, x = jax.jit(step), jax.random.normal(jax.random.key(0), (300_000,))
    step(x).block_until_ready()
    with jax.profiler.trace(folder):
        step(x).block_until_ready()
"""


def test_the_operation_that_a_real_profile_gained_comes_first():
    before, after, without = (open_run("hello", run_id=name) for name in ("before", "after", "without"))
    subprocess.run([sys.executable, "-c", PROGRAM, *(run.uri("output/profile") for run in (before, after))], check=True)

    first, *_ = changed_operations(before, after)

    assert (first.name, first.before_s, first.after_s > 0) == ("sort", 0, True)
    assert changed_operations(without, after) == []


def test_a_trace_that_was_cut_short_is_left_out():
    run = open_run("hello")
    run.blobs.write(run.name("output/profile/plugins/profile/now/host.trace.json.gz"), b"\x1f\x8b\x08\0\0\0")

    assert operation_times(run) == {}


def test_a_trace_of_another_shape_is_left_out():
    run, trace = open_run("hello"), b'{"traceEvents": [{"dur": 1, "args": null}]}'
    run.blobs.write(run.name("output/profile/plugins/profile/now/host.trace.json.gz"), gzip.compress(trace))

    assert operation_times(run) == {}
