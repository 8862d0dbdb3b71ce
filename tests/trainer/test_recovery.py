"""Two hosts of two devices, disturbed in every way, against one undisturbed run."""

import dataclasses
import math
import shutil
import signal
from pathlib import Path

import pytest

from tests.trainer.hosts import gang, run_gang
from tests.trainer.small import MODEL, small
from trainer.config import Config, Drill, MeshShape, Model, Training
from trainer.records import EXIT_PREEMPTED, Failed, Heartbeat, Preempted, Step, Summary


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("compiled"))

    def configure(folder, devices=2, stall_s=600, **changes):
        defaults = {"mesh": MeshShape(data=2, fsdp=2), "data": ("pydoc",), "checkpoints": str(folder)}
        training = small(held_out_batches=1, **defaults | changes)
        return Config(devices_per_host=devices, stall_s=stall_s, compilation_cache=cache, training=training)

    return configure


@pytest.fixture(scope="module")
def undisturbed(configure, tmp_path_factory):
    slow = (Drill(kind="slow", host=1, step=5, delay_s=0.2),)
    return run_gang(configure(tmp_path_factory.mktemp("none"), drills=slow), hosts=2)


@pytest.fixture(scope="module")
def preempted(configure, tmp_path_factory):
    folder = tmp_path_factory.mktemp("preempted")
    config = configure(folder, drills=(Drill(kind="preempt", host=1, step=3),))
    return folder, run_gang(config, hosts=2, exit_code=EXIT_PREEMPTED)


@pytest.fixture
def after_step_3(preempted, tmp_path):
    return shutil.copytree(preempted[0], tmp_path / "checkpoints")


def test_every_host_reports_every_step_and_repeats_the_figures(undisturbed):
    first, second = undisturbed
    assert first.losses == second.losses
    assert list(first.losses) == list(range(1, 9))
    summary = first.records()[-1]
    assert (summary.last_step, summary.measured_steps) == (8, 6)
    assert (summary.metrics["initial_loss"], summary.metrics["final_loss"]) == (first.losses[1], first.losses[8])
    assert first.losses[1] == pytest.approx(math.log(256), abs=0.1)
    assert max(first.losses[8], summary.metrics["held_out_loss"]) < first.losses[1] - 0.5
    assert summary.metrics["matmul_tflops_per_device"] > 0
    assert summary.environment["attention"] == "xla"


def test_a_slow_host_delays_every_host_but_only_its_own_time_shows_it(undisturbed):
    waiting, slowed = ([step for step in host.records(Step) if step.step >= 5] for host in undisturbed)
    assert min(step.own_seconds for step in slowed) >= 0.2
    assert min(step.own_seconds for step in waiting) < 0.2
    assert max(step.seconds for step in waiting) > 0.15


def test_sigterm_to_one_host_makes_all_save_the_same_step(preempted):
    folder, hosts = preempted
    assert [(stop.step, stop.signalled) for host in hosts for stop in host.records(Preempted)] == [
        (3, False),
        (3, True),
    ]
    assert [entry.name for entry in folder.iterdir()] == ["3"]
    assert not any(host.records(Summary) for host in hosts)


def test_after_a_preemption_and_a_kill_the_losses_are_bit_identical(configure, undisturbed, after_step_3):
    half_written = shutil.copytree(after_step_3 / "3", after_step_3 / "4.orbax-checkpoint-tmp")
    shutil.rmtree(half_written / "state")
    config = configure(after_step_3, checkpoint_every=1, drills=(Drill(kind="kill", host=1, step=7),))
    with gang(config, hosts=2) as (survivor, killed):
        assert killed.wait() == -signal.SIGKILL, killed.text
    assert min(survivor.losses) == 4

    last, _ = run_gang(configure(after_step_3, checkpoint_every=1, checkpoint_at_end=True), hosts=2)
    assert min(last.losses) in (6, 7)  # The kill may come before the checkpoint of step 6 is whole.
    expected = undisturbed[0].losses
    assert {1: last.records(Summary)[0].metrics["initial_loss"]} | survivor.losses | last.losses == {
        step: expected[step] for step in (1, 4, 5, 6, 7, 8)
    }
    assert sorted(entry.name for entry in after_step_3.iterdir()) == ["6", "7", "8"]


def test_a_checkpoint_resumes_on_other_hosts_and_another_mesh(configure, undisturbed, after_step_3, tmp_path):
    config = configure(after_step_3, devices=4, mesh=MeshShape(fsdp=2, tensor=2), profile_steps=(5, 6))
    (host,) = run_gang(config, env={"MESHMARK_OUTPUT": str(tmp_path / "output")})
    assert host.losses == pytest.approx({step: undisturbed[0].losses[step] for step in range(4, 9)}, rel=1e-4)
    assert len(list(tmp_path.glob("output/profile/**/*.xplane.pb"))) == 1


def test_a_checkpoint_of_format_1_resumes_with_the_losses_of_its_own_release(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("checkpoints-1"), tmp_path / "checkpoints")
    model = Model(layers=1, width=8, heads=2, kv_heads=1, head_size=4, mlp_width=8, vocab=16)
    training = Training(model=model, steps=4, batch=2, sequence_length=8, learning_rate=0.05, checkpoints=str(folder))
    (host,) = run_gang(Config(training=training))
    assert host.losses == pytest.approx({3: 2.8320744, 4: 2.8887656}, rel=1e-5)


def test_a_checkpoint_of_another_model_is_refused_and_kept(configure, after_step_3):
    before = {path: path.read_bytes() for path in after_step_3.rglob("*") if path.is_file()}
    other = dataclasses.replace(MODEL, rope_theta=5e5)
    (host,) = run_gang(configure(after_step_3, devices=4, model=other, checkpoint_every=1), exit_code=1)
    assert "another model: its rope_theta is 10000.0, not 500000.0" in host.records(Failed)[0].message
    assert {path: path.read_bytes() for path in after_step_3.rglob("*") if path.is_file()} == before


def test_a_folder_that_cannot_hold_checkpoints_fails_before_step_1(configure, tmp_path):
    (tmp_path / "file").touch()
    (host,) = run_gang(configure(tmp_path / "file" / "below", devices=4, checkpoint_every=2), exit_code=1)
    assert "host 0 cannot write to" in host.records(Failed)[0].message
    assert not host.losses


def test_a_hung_host_is_the_one_least_far_along_and_dumps_its_stacks(configure, tmp_path):
    config = configure(tmp_path, stall_s=2, drills=(Drill(kind="hang", host=1, step=2),))
    with gang(config, hosts=2) as (waiting, hung):
        hung.wait_for('"place":"inject_fault (')
        hung.wait_for('"step":2,"phase":"input"')  # Its stacks may come before its next heartbeat.
        waiting.wait_for('"step":2,"phase":"step"')
    assert [(beat.step, beat.phase) for beat in hung.records(Heartbeat)][-1] == (2, "input")


def test_a_loss_that_is_not_finite_ends_the_run_early_and_is_never_saved(configure, tmp_path):
    config = configure(tmp_path, devices=1, mesh=MeshShape(), learning_rate=1e30, checkpoint_at_end=True)
    (host,) = run_gang(config)
    (summary,) = host.records(Summary)
    assert summary.last_step < 8
    assert not math.isfinite(summary.metrics["final_loss"])
    assert not list(tmp_path.iterdir())
