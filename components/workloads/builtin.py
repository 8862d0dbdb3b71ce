"""The workloads that meshmark's own trainer runs: hello, probe and llm."""

import dataclasses
from typing import TYPE_CHECKING, Any

from components.spec.workload import BuiltinWorkload, LlmWorkload, ProbeWorkload
from components.targets.base import Finding, LogLine
from components.workloads.base import Expectations, Program
from components.workloads.layout import fastest_dtype, resolve_training
from components.workloads.memory import estimate_memory
from trainer.config import FLOP_RULE, VARIABLE, Config, Drill, Probing, Training
from trainer.records import Record, decode

if TYPE_CHECKING:
    from components.spec.model import Spec

_PLATFORM_ENV = {
    "cpu": {
        "JAX_PLATFORMS": "cpu",
        # XLA allocates a step's buffers afresh. glibc would map and unmap them, and fault every page in again.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": "4000000000",
        "MALLOC_ARENA_MAX": "1",
        "OPENBLAS_NUM_THREADS": "1",  # NumPy does no arithmetic here, and its idle threads spin.
    },
    "gpu": {
        "JAX_PLATFORMS": "cuda,cpu",
        "XLA_FLAGS": "--xla_gpu_enable_latency_hiding_scheduler=true",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.9",
    },
    "tpu": {"JAX_PLATFORMS": "tpu,cpu"},
}
_RUNTIME_BYTES = 300 << 20  # Python, JAX and the compiler.


class Builtin:
    def __init__(self, spec: "Spec", section: BuiltinWorkload) -> None:
        self._spec = spec
        self._section = section
        self.training = resolve_training(section, spec.machines) if isinstance(section, LlmWorkload) else None
        self.expectations = _expectations(self.training)

    def program(self, *, run_uri: str, attempt: int) -> Program:
        env = _PLATFORM_ENV[self._spec.machines.platform] | {VARIABLE: self.config(run_uri, attempt).to_json()}
        return Program(("python3", "-P", "-m", "trainer"), env)

    def config(self, run_uri: str, attempt: int) -> Config:
        machines, limits, section = self._spec.machines, self._spec.limits, self._section
        config = Config(
            platform=machines.platform,
            devices_per_host=machines.devices_per_host,
            slices=machines.slices,
            start_s=limits.start,
            stall_s=limits.stall,
            probing=self._probing(),
        )
        if not (self.training and isinstance(section, LlmWorkload)):
            return config
        checkpoints = section.checkpoint_dir or f"{run_uri}/checkpoints"
        training = dataclasses.replace(self.training, checkpoints=checkpoints, drills=self._drills(attempt))
        return dataclasses.replace(config, training=training, compilation_cache=section.compilation_cache)

    def parse(self, line: LogLine) -> Record | None:
        return decode(line.text)

    def describe(self) -> dict[str, Any]:
        if (training := self.training) is None:
            return {}
        model = training.model
        return {
            "model": {
                "parameters": model.parameters,
                "flops_per_token": model.flops_per_token(training.sequence_length),
                "flop_rule": FLOP_RULE,
                **vars(model),
            },
        }

    def check(self) -> list[Finding]:
        return []

    def host_memory(self) -> int:
        machines = self._spec.machines
        if self.training is None or machines.platform != "cpu":
            return _RUNTIME_BYTES
        return _RUNTIME_BYTES + machines.devices_per_host * estimate_memory(self.training, machines).total

    def _probing(self) -> Probing | None:
        dtype = fastest_dtype(self._spec.machines)
        on_cpu = self._spec.machines.platform == "cpu"
        sizes = tuple(1 << power for power in (range(16, 25, 4) if on_cpu else range(20, 31, 2)))
        if isinstance(self._section, ProbeWorkload):
            chosen = tuple(sorted(set(self._section.message_bytes))) or sizes
            return Probing(message_bytes=chosen, seconds=self._section.duration, dtype=dtype, drills=self._drills(0))
        if isinstance(self._section, LlmWorkload) and self._section.probe_first:
            return Probing(message_bytes=sizes[-2:-1], seconds=0.25, dtype=dtype)
        return None

    def _drills(self, attempt: int) -> tuple[Drill, ...]:
        """A fault that names no attempt waits for its turn, since each one ends the attempt that it happens in."""
        drills, turn = [], 0
        for fault in sorted(self._spec.faults, key=lambda fault: fault.step):
            due = fault.attempt
            if due is None and fault.kind != "slow":
                due, turn = turn, turn + 1
            if due in (None, attempt):
                drills.append(Drill(kind=fault.kind, host=fault.host, step=fault.step, delay_s=fault.delay))
        return tuple(drills)


def _expectations(training: Training | None) -> Expectations:
    if training is None:
        return Expectations(speaks_records=True, reports_steps=False)
    return Expectations(
        speaks_records=True,
        reports_steps=True,
        steps=training.steps,
        warmup_steps=training.warmup_steps,
        tokens_per_step=training.tokens_per_step,
        flops_per_step=training.tokens_per_step * training.model.flops_per_token(training.sequence_length),
        flop_rule=FLOP_RULE,
    )
