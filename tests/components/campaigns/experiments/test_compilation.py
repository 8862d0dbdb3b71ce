"""Which trials share compiled programs."""

from pathlib import Path

import pytest

from benchmarks._live import SMALL_LLM
from components.campaigns.driver import drive
from components.campaigns.experiments.planning import Budget
from components.campaigns.policy import policy_for
from components.core.blobs.store import open_blobs
from components.spec.load import load_spec
from components.store.attempts import Attempt
from components.store.campaign import Experiment
from components.store.logs import stored_lines
from pipelines.api.experiments import SideWords, plan_ab


def opened(spec, *words, **budget):
    planned = plan_ab(spec, words, SideWords(), SideWords(), Budget(**budget))
    experiment = Experiment(open_blobs(planned.spec.results), "ab-1")
    experiment.begin(planned.plan, planned.spec)
    return experiment


@pytest.mark.parametrize(
    ("gate", "trial_spec", "shares"),
    [
        ((), ("llm-tiny",), True),
        (("gate.history=[tokens_per_s, final_loss]",), ("llm-tiny",), True),
        (("gate.history=[step_time_s, first_step_s]",), ("llm-tiny",), False),
        (("gate.history=[held_out_loss]",), ("llm-tiny",), False),
        (("gate.history=[peak_host_memory_bytes]",), ("llm-tiny",), False),
        ((), ("hello", "workload.kind=command", "workload.command=true"), False),
        ((), ("llm-tiny", "target.kind=job", "results=gs://b/r"), True),
        ((), ("llm-tiny", "target.kind=job", "results=s3://b/r"), False),
        ((), ("llm-tiny", "target.kind=job", "results=gs://b/r", "hardware.accelerator=a2-highgpu-1g"), False),
    ],
)
def test_only_where_that_cannot_change_what_is_compared(gate, trial_spec, shares):
    experiment, spec = opened("llm-tiny", *gate), load_spec(trial_spec[0], trial_spec[1:])
    old, new = experiment.plan.old, experiment.plan.new

    caches = [policy_for(experiment.plan).shared_cache(experiment.add_trial(side), spec) for side in (old, new, new)]

    assert (None not in caches, caches[0] != caches[1] == caches[2]) == (shares, shares)


def test_a_sides_second_trial_loads_its_step_and_the_cache_goes_with_the_experiment():
    verbose = ("env.JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0", "env.JAX_LOG_COMPILES=1")
    experiment = opened(*SMALL_LLM[:3], "hardware.hosts=1", "workload.steps=6", *verbose, max_trials=4)

    drive(experiment)

    logs = [[line.text for line in stored_lines(Attempt(trial, 0), 0)] for trial in experiment.trials()]
    assert [any("cache hit for 'jit__step'" in line for line in log) for log in logs] == [False, False, True, True]
    assert len({trial.result().metrics["final_loss"] for trial in experiment.trials()}) == 1
    assert not Path(experiment.uri("compiled")).exists()
