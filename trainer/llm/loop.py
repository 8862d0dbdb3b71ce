"""A training run on one host, from its checkpoint or its first weights to its summary."""

import contextlib
import gc
import math
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from trainer import drills, gang
from trainer.config import Training
from trainer.data.corpus import Split, open_corpus
from trainer.llm.attention import KERNELS, choose_attention
from trainer.llm.batches import Batches
from trainer.llm.checkpoints import Checkpoints, TrainingProgress
from trainer.llm.mesh import make_mesh
from trainer.llm.step import Programs, State
from trainer.observer.environment import peak_memory
from trainer.rates import Matmuls, host_matmul_metrics
from trainer.records import Phase, Preempted, Step
from trainer.reporter import Reporter
from trainer.watchdog import Watchdog

_MATMUL_S = 0.25


def train(training: Training, slices: int, reporter: Reporter, watchdog: Watchdog) -> bool:
    """False if the gang stopped for a preemption."""
    return _Run(training, slices, reporter, watchdog).run()


class _Run:
    _state: State

    def __init__(self, training: Training, slices: int, reporter: Reporter, watchdog: Watchdog) -> None:
        self._training, self._reporter, self._watchdog = training, reporter, watchdog
        self._host = gang.host_number()
        self._on_cpu = jax.default_backend() == "cpu"
        self._checkpoints = Checkpoints(training)
        self._progress = TrainingProgress()
        self._times: list[float] = []
        self._matmul_tflops = 0.0
        with reporter.span(Phase.COMPILE):
            self._corpus = open_corpus(training)
            attention = choose_attention(training, jax.local_devices()[0])
            mesh = make_mesh(training.mesh, jax.devices(), slices)
            self._programs = Programs(training, mesh, KERNELS[attention])
        shape = " x ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
        reporter.measure(attention=attention, dtype=training.dtype, remat=training.remat, mesh=shape)

    def run(self) -> bool:
        training, progress = self._training, self._restore()
        steps = range(progress.step + 1, training.steps + 1)
        batches = Batches(self._corpus, Split.TRAIN, steps, self._programs.tokens)
        self._compile(fresh=progress.step == 0)
        self._watchdog.defer_sigterm()
        for step in steps:
            stop = self._take_step(step, batches)
            if self._diverged:
                self._reporter.say(f"The loss is {progress.final_loss} at step {step}, so training stops.")
                break
            if stop:
                self._stop_for_preemption()
                return False
            if training.checkpoint_every and step % training.checkpoint_every == 0 and step < training.steps:
                with self._reporter.span(Phase.CHECKPOINT):
                    self._checkpoints.save(self._state, progress)
            if step == steps[0]:
                self._measure_matmuls()
        self._finish()
        return True

    @property
    def _diverged(self) -> bool:
        return not math.isfinite(self._progress.final_loss or 0.0)

    def _restore(self) -> TrainingProgress:
        self._reporter.enter(Phase.RESTORE)
        exists = self._checkpoints.may_exist()
        if exists or self._training.asks_for_checkpoints:
            with self._reporter.span(Phase.RESTORE):
                self._checkpoints.prepare()
                if exists and (found := self._checkpoints.restore(self._programs.state)):
                    self._state, self._progress = found
                    self._reporter.say(f"Resuming after step {self._progress.step} from {self._checkpoints.folder}")
        return self._progress

    def _compile(self, *, fresh: bool) -> None:
        programs = self._programs
        with self._reporter.span(Phase.COMPILE), ThreadPoolExecutor(1) as compiler:
            # Tracing the step keeps one core busy, and another can compile meanwhile.
            initial_state = compiler.submit(programs.lower_initial_state().compile) if fresh else None
            self._step = programs.lower_step().compile()
            if initial_state:
                self._state = initial_state.result()()
            self._votes = programs.votes(stop=False), programs.votes(stop=True)
            jax.block_until_ready(self._state)
            gc.freeze()  # Otherwise a full collection walks all of JAX in the middle of some step.
            gc.enable()
            gang.barrier()  # A host that compiles slowly must not look like a stalled step.

    def _take_step(self, step: int, batches: Batches) -> bool:
        """Whether any host has had SIGTERM. The votes travel with the step, so all hosts learn it at the same one."""
        reporter, progress = self._reporter, self._progress
        with self._profiled(step):
            began = time.perf_counter()
            reporter.enter(Phase.INPUT, step)
            drills.inject_fault(self._training.drills, self._host, step, reporter)
            tokens = next(batches)
            own_seconds = time.perf_counter() - began
            reporter.enter(Phase.STEP)
            outputs = self._step(self._state, tokens, self._votes[self._watchdog.signalled])
            self._state, loss, stop = jax.block_until_ready(outputs)
            progress.step, progress.final_loss = step, float(loss)
            self._times.append(time.perf_counter() - began)
            reporter.send(Step(step=step, seconds=self._times[-1], loss=progress.final_loss, own_seconds=own_seconds))
        if step == 1:
            progress.initial_loss = progress.final_loss
        if len(self._times) == 1:
            reporter.summary.metrics["first_step_s"] = time.time() - reporter.process_started_at
        return bool(stop)

    @contextlib.contextmanager
    def _profiled(self, step: int) -> Iterator[None]:
        """Consecutive steps share one trace. The other hosts wait while it is written, outside any step's time."""
        chosen = self._training.profile_steps
        if step not in chosen:
            yield
            return
        folder = f"{os.environ.get('MESHMARK_OUTPUT', '.').removeprefix('file://')}/profile"
        if step - 1 not in chosen or not self._times:
            if self._host == 0:
                jax.profiler.start_trace(folder)
                self._reporter.measure(profile=folder)
            gang.barrier()
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            yield
        if step + 1 not in chosen:
            if self._host == 0:
                try:
                    jax.profiler.stop_trace()
                except (OSError, RuntimeError) as error:  # The measurement is worth more than the profile.
                    self._reporter.say(f"The profile could not be written to {folder}: {error}")
            gang.barrier()

    def _stop_for_preemption(self) -> None:
        with self._reporter.span(Phase.CHECKPOINT):
            if self._checkpoints.obstacle:
                self._reporter.say(f"Stopping without a checkpoint: {self._checkpoints.obstacle}")
            else:
                self._checkpoints.save(self._state, self._progress)
                self._checkpoints.wait()
        self._reporter.send(Preempted(step=self._progress.step, signalled=self._watchdog.signalled))

    def _measure_matmuls(self) -> None:
        """A CPU has no data sheet, so MFU is taken against its best rate near the start and at the end of the run."""
        if self._on_cpu:
            with self._reporter.span(Phase.COMPILE):
                rate = Matmuls(jax.devices(), self._training.dtype).best_tflops(_MATMUL_S)
            self._matmul_tflops = max(self._matmul_tflops, rate)
            self._reporter.measure({"matmul_tflops_per_device": self._matmul_tflops})

    def _finish(self) -> None:
        training, progress, summary = self._training, self._progress, self._reporter.summary
        summary.metrics |= peak_memory(jax.devices()[0].client)
        if not self._on_cpu:  # Before the chips have cooled: one that throttles slows every host's step alike.
            with self._reporter.span(Phase.COMPILE):
                summary.metrics |= host_matmul_metrics(training.dtype, _MATMUL_S)
        saves = training.checkpoint_at_end and not self._diverged
        if saves or training.checkpoint_every:
            with self._reporter.span(Phase.CHECKPOINT):
                if saves:
                    self._checkpoints.save(self._state, progress)
                self._checkpoints.wait()
        if training.held_out_batches and not self._diverged:
            self._measure_held_out_loss()
        del self._state
        self._measure_matmuls()

        measured = self._times[training.warmup_steps :]
        summary.last_step, summary.measured_steps = progress.step, len(measured)
        figures = {
            "step_time_s": statistics.median(measured) if measured else None,
            "initial_loss": progress.initial_loss,
            "final_loss": progress.final_loss,
        }
        summary.metrics |= {name: value for name, value in figures.items() if value is not None}

    def _measure_held_out_loss(self) -> None:
        if not self._corpus.has_held_out:
            self._reporter.say("There is too little data to hold any out, so held_out_loss is not measured.")
            return
        batches = Batches(self._corpus, Split.HELD_OUT, range(self._training.held_out_batches), self._programs.tokens)
        with self._reporter.span(Phase.COMPILE):
            loss = self._programs.lower_loss().compile()
            losses = [float(loss(self._state.weights, tokens)) for tokens in batches]
        self._reporter.measure({"held_out_loss": statistics.fmean(losses)})
