"""Holding a run to its spec, without taking a launcher or a helper for the program."""

import shlex

import pytest

from tests.cli import meshmark
from tests.observer.running import IMPATIENT, program, run


def test_a_gpu_spec_that_falls_back_to_the_cpu_is_invalid_and_has_no_mfu():
    gpu = ("hardware.accelerator=t4-1", "workload.flops_per_step=1e11")
    result = run(program("never_joins"), *gpu, env={"CUDA_VISIBLE_DEVICES": "0"}, exit_code=5)

    assert "JAX ran on the CPU, and the spec has GPUs. Install jax[cuda12]" in result["reason"]
    assert "mfu" not in result["metrics"]


def test_fewer_devices_are_invalid_and_more_are_noted():
    fewer = run(program("never_joins"), "hardware.devices_per_host=4", "env.JAX_NUM_CPU_DEVICES=1", exit_code=5)
    more = run(program("never_joins"), "env.JAX_NUM_CPU_DEVICES=4")

    assert "JAX had 1 device, and the spec has 4" in fewer["reason"]
    assert "JAX had 4 devices, and the spec names 1" in more["notes"][0]


def test_a_program_with_no_steps_is_stopped_as_soon():
    result = run(program("never_joins_and_never_steps"), hosts=2, parser="none", exit_code=5)

    assert result["attempts"][0]["cause"] == "wrong-devices"


def test_independent_hosts_pass_and_claim_no_gang():
    result = run(program("never_joins"), hosts=2, gang="independent")

    assert (result["reason"][:35], result["notes"]) == ("On each of 2 hosts, the program ran", [])


@pytest.mark.parametrize(("flags", "observe"), [([], False), (["-Iu"], True)])
def test_a_result_that_was_not_observed_says_so_and_claims_no_gang(flags, observe):
    python, *words = program("never_joins")
    result = run([python, *flags, *words], hosts=2, observe=observe)

    assert result["environment"]["observed"] is False
    assert ("trained" in result["reason"], "JAX was not observed" in result["reason"]) == (False, True)
    assert not result["environment"].keys() & {"jax", "backend", "packages"}


def test_nothing_vouches_for_the_gpus_of_a_program_without_jax():
    result = run(["true"], "hardware.accelerator=t4-1", env={"CUDA_VISIBLE_DEVICES": "0"}, parser="none")

    assert result["notes"][0].startswith("Nothing shows that the GPUs were used")


def test_joining_needs_the_observer():
    done = meshmark("plan", "{workload: {kind: command, command: x, gang: join, observe: false}}")

    assert (done.returncode, "needs the observer" in done.stderr) == (2, True)


def test_scripts_that_use_jax_before_and_after_the_training_are_not_held_to_the_spec():
    side, train = (shlex.join(program(name)) for name in ("uses_jax_on_the_side", "joins"))

    assert run(f"{side} && {train} && {side}", hosts=2)["environment"]["processes"] == 2


def test_a_script_that_has_the_right_devices_does_not_vouch_for_the_training():
    side, train = (shlex.join(program(name)) for name in ("uses_jax_on_the_side", "never_joins"))

    result = run(f"{side} && JAX_NUM_CPU_DEVICES=1 {train}", "hardware.devices_per_host=2", exit_code=5)

    assert "JAX had 1 device" in result["reason"]


@pytest.mark.parametrize("name", ["has_a_worker_with_more_devices", "launches_with_fewer_devices"])
def test_nor_does_a_worker_or_a_launcher(name):
    assert "JAX had 1 device" in run(program(name), "hardware.devices_per_host=2", exit_code=5)["reason"]


def test_nor_does_one_stand_in_for_a_training_that_was_not_observed():
    python, *words = program("never_joins")

    result = run(f"{shlex.join(program('only_joins'))} && {shlex.join([python, '-Iu', *words])}", hosts=2)

    assert (result["environment"]["observed"], "trained" in result["reason"]) == (False, False)


def test_with_no_steps_the_process_that_compiles_most_is_the_one_that_trains():
    side, train = (shlex.join(program(name)) for name in ("uses_jax_on_the_side", "never_joins"))
    one, overrides = "JAX_NUM_CPU_DEVICES=1", ("hardware.devices_per_host=2", "workload.parser=none")

    assert run(f"{train} && {one} {side}", *overrides)["environment"]["devices"] == 2
    assert run(f"{side} && {one} {train}", *overrides, exit_code=5)["environment"]["devices"] == 1


def test_a_data_worker_that_uses_jax_first_neither_joins_nor_counts():
    result = run(program("with_workers"), hosts=2, gang="join")

    assert (result["environment"]["processes"], result["metrics"]["final_loss"]) == (2, 64)


def test_one_process_for_each_device_spans_the_hosts():
    result = run(program("a_process_for_each_device"), "hardware.devices_per_host=2", hosts=2)

    assert (result["environment"]["processes"], result["environment"]["devices"]) == (4, 4)


def test_a_world_of_the_right_size_on_each_host_is_no_gang():
    result = run(program("a_world_on_each_host"), hosts=2, exit_code=5)

    assert "JAX does not span hosts 0 and 1" in result["reason"]


@pytest.mark.parametrize(
    ("name", "limit", "words"),
    [
        ("hangs_before_joining", "limits.first_step=6s", "waiting for host 1, stuck in read_shard"),
        ("hangs_in_a_thread", "limits.stall=3s", "waiting for host 1, last seen after step 4, stuck in read_shard"),
        ("freezes", "limits.stall=3s", "waiting for host 1, last seen after step 4, frozen"),
    ],
)
def test_the_odd_host_is_named_before_it_has_joined_and_while_it_holds_the_interpreter(name, limit, words):
    assert words in run(program(name), *IMPATIENT, limit, hosts=2, exit_code=1)["reason"]
