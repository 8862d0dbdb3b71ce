"""A gang's logs as a whole: what they measure, and whether that can be trusted if every host exited 0."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from components.core.text import name_hosts, printable
from components.measure.host_logs import HostLog, LogSource
from components.measure.metrics import run_metrics, step_time
from components.measure.observed import ObservedRun
from components.measure.own_metrics import own_metrics
from components.measure.parsers import wanted_lines
from components.measure.passes import Process, build_table
from components.measure.samples import BARE
from components.measure.suggestion import suggest
from components.measure.table import LeftOut
from components.spec.model import Spec
from components.targets.kubernetes.gpudirect import fabric_in_use
from components.workloads.base import MIN_MEASURED_STEPS
from components.workloads.registry import open_workload

_QUOTED_CHARACTERS = 300
_NAMED_BARS = 4
# Room for a timer whose steps overlap, and for a target that gives whole seconds.
_MOST_CLAIMED_SHARE, _CLAIMED_SLACK_S = 1.2, 1.0
_NEARLY_ALL_STEPS = 0.9
_PER_DEVICE = ("tflops_per_device", "mfu")
_COUNT_UP = "Print a step that only rises, and keep other lines, such as an evaluation's, from matching the parser."


class Reading:
    def __init__(self, spec: Spec, sources: Sequence[Sequence[LogSource]], *, threads: int = 1) -> None:
        self._spec, self.expected = spec, open_workload(spec).expectations
        with ThreadPoolExecutor(threads) as pool:
            self.logs = list((pool.map if threads > 1 else map)(partial(HostLog, spec), sources))
        self.table, self.hosts = build_table(self.logs, self.expected)
        own, self._own_notes = own_metrics(spec.own_metrics, [log.metrics for log in self.logs])
        self.observed = ObservedRun(self.hosts, self.expected.devices)
        self.metrics = run_metrics(self.table, self.hosts, self.expected, spec.machines)
        self.metrics |= {name: value for name, value in self.observed.metrics().items() if name not in self.metrics}
        self.metrics |= own
        if self.observed.mismatch():  # These rest on the spec's devices.
            self.metrics = {name: value for name, value in self.metrics.items() if name not in _PER_DEVICE}
        if self.bad_loss():
            self.metrics.pop("final_loss", None)

    @property
    def timing(self) -> str | None:
        return None if not self.table.blocks else "arrival" if self.table.by_arrival else "reported"

    @property
    def is_observed(self) -> bool:
        """The trainer checks its devices itself, and repeats what it saw at its end, in case its log is rotated."""
        return self.observed.is_whole or self.expected.writes_records

    def unobserved_note(self) -> list[str]:
        if self.is_observed or (platform := self.expected.devices.platform) == "cpu":
            return []
        return [f"Nothing shows that the {platform.upper()}s were used: JAX was not observed. See docs/observer.md."]

    def furthest(self, host: int) -> Process | None:
        """Its last process that reported a step."""
        return next((each for each in reversed(self.hosts[host]) if len(each.steps.step)), None)

    def last_step(self, host: int) -> int:
        summary, process = self.hosts[host][-1].log.summary, self.furthest(host)
        return summary.last_step if summary else process.last_step if process else 0

    def bad_loss(self) -> str | None:
        for host, log in enumerate(self.logs):
            if failure := log.losses.failure():
                return f"The loss {failure} on host {host}. Lower the learning rate, or check the dtype."
        return None

    def other_network(self) -> tuple[int, str] | None:
        """NCCL_NET makes NCCL fail rather than fall back, but a program can change it. NCCL_DEBUG=INFO tells."""
        fabric = fabric_in_use(self._spec, self._spec.target.pods)
        said = ((host, name) for host, log in enumerate(self.logs) for name in sorted(log.networks))
        return next((each for each in said if not fabric.is_plugin(each[1])), None) if fabric else None

    def why_invalid(self, *, held_s: float, unread: Sequence[int] = ()) -> str | None:
        """For a run whose hosts were there for that long. The logs of those in `unread` may lack their ends."""
        if mismatch := self.observed.mismatch():
            return mismatch.reason
        if (other := self.other_network()) and (fabric := fabric_in_use(self._spec, self._spec.target.pods)):
            return (
                f"NCCL on host {other[0]} used the network {other[1]}, not GPUDirect-{fabric.name}. "
                "Keep the program from changing NCCL_NET, or set target.gpudirect.enabled=false to measure plain TCP."
            )
        short = self._short_of_goal() or self._short_of_peers(unread)
        return self.bad_loss() or short or self._impossible_times(held_s) or self.why_untimed()

    def why_untimed(self) -> str | None:
        if not self.expected.reports_steps:
            return None
        if not (self.expected.writes_records or self.table.blocks):
            return self._no_step(self._reporting())
        seconds, count = step_time(self.table, self.hosts)
        if count < MIN_MEASURED_STEPS:
            return (
                f"Only {count} steps were measured after {self.expected.warmup_steps} of warm-up, "
                f"and a step time needs {MIN_MEASURED_STEPS}. {self._how_to_measure_more()}"
            )
        if not seconds:
            return "The steps took no time, so the program's timer is wrong."
        for steps in self.table.blocks:
            if (other := steps.left_out == LeftOut.OTHER_WORK).sum() >= max(1, steps.counted.sum()):
                return (
                    f"Host {steps.host} counted steps more than once in one process, at {seconds:.4g} s and at "
                    f"{steps.seconds[other][-1]:.4g} s a step, so its step time is not known. {_COUNT_UP}"
                )
        if (mfu := self.metrics.get("mfu", 0)) > 1:
            return f"MFU is {mfu:.2f}, which is above 1: the timer, the FLOP count or the hardware's name is wrong."
        return None

    def notes(self) -> list[str]:
        notes = [*self._own_notes, *self.observed.notes()]
        every = [each for processes in self.hosts for each in processes]
        if log := next((each.log for each in reversed(every) if each.log.is_bar and len(each.log.counters) > 1), None):
            chosen, *others = (f"`{printable(name)[:60]}`" for name in dict.fromkeys([log.leader, *log.counters]))
            notes.append(
                f"The steps are those of the progress bar {chosen}, not of {' or '.join(others[: _NAMED_BARS - 1])}. "
                "workload.ignore leaves a bar out."
            )
        if self.table.by_arrival and any(each.log.leader not in ("", BARE) and not each.log.is_bar for each in every):
            notes.append(
                "The program's own timer misses most of the elapsed time, so the steps are timed by the clock. "
                "It may time only the dispatch of a step, or leave out loading."
            )
        if fallen := next((each for each in every if each.falls), None):
            before, after = fallen.steps.step[fallen.falls[0] - 1 : fallen.falls[0] + 1]
            notes.append(
                f"Host {fallen.steps.host}'s step fell from {before} to {after} within one process, "
                f"so the steps done and goodput are not known. {_COUNT_UP}"
            )
        return notes

    def advice(self, host: int) -> str:
        """For a host that reported no step: what the parser looks for, and what would read its log or a peer's."""
        section = self._spec.workload
        assert section.kind == "command"
        logs = [self.logs[host], *[log for log in self.logs if log.tail and log is not self.logs[host]][:3]]
        found = next(filter(None, (suggest(log.sources[-1].lines()) for log in logs)), None)
        return f"{wanted_lines(section.parser, section.pattern)} {found or ''}".strip()

    def _how_to_measure_more(self) -> str:
        first = self.hosts[0][0]
        if (
            first.log.summary
            and not first.log.missing
            and (done := first.log.summary.last_step - len(first.steps.step))
        ):
            return (
                f"The run resumed from an earlier run's step {done} in workload.checkpoint_dir. "
                "Name an empty folder, or raise workload.steps."
            )
        if self.table.by_arrival:
            return "Steps are timed by the arrival of their lines, so flush each line, or train for longer."
        return "Raise workload.steps."

    def _reporting(self) -> Sequence[int]:
        every = range(len(self.hosts))
        return self.expected.reporters(every, [host for host in every if self.furthest(host)]) or every

    def _short_of_goal(self) -> str | None:
        goal = self.expected.steps or 0
        if self.expected.writes_records:
            # Collectives need every host, so one summary vouches for a host whose log has lost its own.
            if not (finished := [host for host, processes in enumerate(self.hosts) if processes[-1].log.summary]):
                return "Every host exited 0, but none reported that it had finished. Check what the image runs."
            short = [host for host in finished if self.last_step(host) < goal]
        else:
            counts_from_0 = bool(self.table.blocks) and self.table.series.steps[0] == 0
            short = [host for host in self._reporting() if goal and not self._reached(host, goal - counts_from_0)]
        if short and not (self.expected.writes_records or self.furthest(short[0])):
            return self._no_step(short)
        reached = f"after step {self.last_step(short[0])} of {goal}" if short else ""
        return f"{name_hosts(short).capitalize()} exited 0 {reached}." if short else None

    def _reached(self, host: int, goal: float) -> bool:
        """Whether no further report was due: some programs report only every so many steps."""
        return (process := self.furthest(host)) is not None and process.last_step + process.stride > goal

    def _short_of_peers(self, unread: Sequence[int]) -> str | None:
        """A host that counts no steps of its own is judged by when it exited."""
        stepped = [each for host in self._reporting() if (each := self.furthest(host))]
        if self.expected.writes_records or self.expected.stop_at_step or not stepped:
            return None
        lead = max(stepped, key=lambda each: each.last_step)
        counting = {each.steps.host for each in stepped if each.log.leader == lead.log.leader}
        trained_s = float(lead.steps.at[-1]) - (lead.log.started_at or 0)

        lives = [self._life_s(host) for host in range(len(self.hosts))]
        # The hosts that report may all stop early together, and leave those that do not to train on.
        longest = max((life for host, life in enumerate(lives) if life and host not in counting), default=0)
        if not self.expected.steps and (life := lives[lead.steps.host]) and life < (longest - _CLAIMED_SLACK_S) / 2:
            return (
                f"Host {lead.steps.host} exited 0 after step {lead.last_step}, and host {lives.index(longest)} ran on "
                f"for {longest - life:.3g} s. If that is intended, set workload.steps."
            )

        def is_short(host: int) -> bool:
            if host in counting:
                return host not in unread and not self._reached(host, _NEARLY_ALL_STEPS * lead.last_step)
            return (life := lives[host]) is not None and life < trained_s * _NEARLY_ALL_STEPS

        if not (short := list(filter(is_short, range(len(self.hosts))))):
            return None
        when = f"after step {self.last_step(short[0])}" if short[0] in counting else "early"
        return (
            f"{name_hosts(short).capitalize()} exited 0 {when}, while host {lead.steps.host} went on to step "
            f"{lead.last_step}. Every host must train to the end."
        )

    def _life_s(self, host: int) -> float | None:
        """At most. Some targets give whole seconds."""
        started_at, ended_at = self.hosts[host][-1].log.started_at, self.logs[host].sources[-1].ended_at
        return (
            ended_at - started_at + (1.25 if float(ended_at).is_integer() else 0.25)
            if started_at and ended_at
            else None
        )

    def _impossible_times(self, held_s: float) -> str | None:
        if self.expected.writes_records or self.table.by_arrival:
            return None
        claimed_s = max(
            sum(float((each.seconds * each.counts()).sum(where=each.counted)) for each in blocks)
            for blocks in self.table.by_host
        )
        if claimed_s <= _MOST_CLAIMED_SHARE * held_s + _CLAIMED_SLACK_S:
            return None
        return (
            f"The step time cannot be right: the steps add up to {claimed_s:,.1f} s, but the hosts ran for only "
            f"{held_s:,.1f} s. The program probably prints milliseconds, or the total of several steps, where "
            "step_time_s must be the seconds of one step. For milliseconds, use step_time_ms. "
            "`meshmark parse` reads a recorded log."
        )

    def _no_step(self, silent: Sequence[int]) -> str:
        lines = "".join(f"\n  {printable(text)[:_QUOTED_CHARACTERS]}" for text in self.logs[silent[0]].tail)
        evidence = f"Host {silent[0]}'s last lines:{lines}" if lines else f"Host {silent[0]} printed nothing."
        others = "If only host 0 prints steps, set workload.reporting=host-0. If others do, set workload.reporting=any."
        advice = others if self.table.blocks else self.advice(silent[0])
        return f"{name_hosts(silent).capitalize()} exited 0 and reported no step. {advice} {evidence}"
