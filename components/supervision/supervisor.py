"""The reconcile that any step may run: observe the gang, decide, and act so that acting twice does no harm."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from components.errors import MeshmarkError, UnavailableError
from components.secrets import resolve_secret
from components.store.blobs import StoreError
from components.store.runs import Run
from components.supervision.attempts import Attempt, Cause, End, HostEnd, Mark, Start, started_attempts
from components.supervision.audience import Audience, Listener
from components.supervision.decide import decide
from components.supervision.facts import Ending, Facts, Wait
from components.supervision.gangs import expiry, make_gang
from components.targets.base import Gang, GangState, GangStatus, Target, open_target
from components.workloads.base import open_workload

# Creating and deleting a gang fall to the step that won the ledger's entry. After this long, others take it for dead.
TAKEOVER_S = 30.0
_LONGEST_UNSAVED_S = 30.0


@dataclass
class _Current:
    attempt: Attempt
    start: Start
    gang: Gang
    audience: Audience
    created: bool = False
    saved_at: float = 0.0
    waiting: Wait = field(default_factory=Wait)


class Supervisor:
    """One step's hold on a run. It copies the logs of the hosts that it follows, but it answers for the whole gang."""

    def __init__(
        self,
        run: Run,
        followed: Sequence[int] = (),
        *,
        listener: Listener = lambda *_: None,
        target: Target | None = None,
        clock: Callable[[], float] = time.time,
        threads: int = 16,
    ) -> None:
        self._run, self._followed, self._listener = run, followed, listener
        self._target = target or open_target(run.spec)
        self._clock, self._threads = clock, threads
        self._workload = open_workload(run.spec)
        self._first_admitted_at: float | None = None
        self._current: _Current | None = None

    def launch(self) -> None:
        """Starts the first attempt, or adopts it."""
        current = self._current = self._begin(0)
        if not (current.start.called_off or current.attempt.has("created")):
            self._create(current)

    def follow(self, on_wait: Callable[[int, Wait], None] = lambda *_: None, *, impatient: bool = False) -> End:
        """Reconciles until the gang has ended for good and is gone."""
        reached_at = self._clock()
        while True:
            try:
                if (end := self.reconcile(impatient=impatient)) is not None:
                    return end
                reached_at, trouble = self._clock(), None
            except StoreError:
                self.abandon()
                raise
            except UnavailableError as error:
                # A control plane can be away for minutes, as in an upgrade, while the hosts train on.
                if impatient or self._run.halted() or self._clock() - reached_at > self._run.spec.limits.stall:
                    raise
                trouble = Wait(f"Trying again: {error}")
            assert self._current is not None
            on_wait(self._current.attempt.number, trouble or self._current.waiting)
            time.sleep(self._target.poll_s)

    def abandon(self) -> None:
        """Stops the gang when the store cannot be written: nobody could agree to end it, or keep its work."""
        gangs = {self._current.gang.name: self._current.gang} if self._current else {}
        with suppress(StoreError):
            for attempt, start in started_attempts(self._run):
                gang = self._gang(attempt, start)
                gangs[gang.name] = gang
        for gang in gangs.values():
            self._target.stop(gang)

    def reconcile(self, *, impatient: bool = False) -> End | None:
        """One look. Returns the last attempt's end once nothing runs. An `impatient` caller waits for no other step."""
        current = self._current = self._current or self._begin(0)
        end, mine = current.attempt.end(), False
        if end is None:
            if (proposed := self._look(current)) is None:
                return None
            mine = current.attempt.enter("end", proposed)
            end = current.attempt.end() or proposed
        if not (current.start.called_off or current.attempt.has("gone")):
            if not (mine or impatient or self._clock() - end.at > TAKEOVER_S):
                self._copy_logs(current, self._followed)
                return None
            self._delete(current)
        current.audience.catch_up(self._followed)
        if end.outcome is not None:
            return end
        current.waiting = Wait(f"Restarting. {end.reason}")
        self._current = self._begin(current.attempt.number + 1)
        self._current.waiting = current.waiting
        return None

    def _begin(self, number: int) -> _Current:
        attempt, mine = Attempt(self._run, number), False
        if (start := attempt.start()) is None:
            now = self._clock()
            expires_at = expiry(self._run.spec, now=now, admitted_at=self._first_admission())
            start = Start(at=now, expires_at=expires_at, called_off=self._run.halted() is not None)
            mine = attempt.enter("start", start)
            start = attempt.start() or start
        gang = self._gang(attempt, start)
        audience = Audience(
            attempt,
            gang,
            self._target,
            self._workload,
            followed=self._followed,
            listener=self._listener,
            secrets=self._secrets,
            threads=self._threads,
        )
        current = self._current = _Current(attempt, start, gang, audience, saved_at=self._clock())
        if mine and not start.called_off:
            self._create(current)
        return current

    def _gang(self, attempt: Attempt, start: Start) -> Gang:
        ref = image.ref if (image := self._run.image()) else None
        return make_gang(
            self._run.spec, run_id=self._run.id, attempt=attempt.number, image=ref, expires_at=start.expires_at
        )

    def _create(self, current: _Current) -> None:
        if current.attempt.end() is not None:
            return
        self._target.start(current.gang)
        current.attempt.enter("created", Mark(at=self._clock()))
        # If the attempt ended meanwhile, whoever ended it may have found nothing to delete.
        if current.attempt.end() is not None:
            self._delete(current)

    def _look(self, current: _Current) -> End | None:
        now = self._clock()
        if halt := self._run.halted():
            return End(at=now, cause=Cause.HALTED, outcome=halt.outcome, reason=halt.reason)
        current.created = current.created or current.attempt.has("created")
        if not current.created:
            if now - current.start.at > TAKEOVER_S:
                self._create(current)
            return None
        status = self._target.observe(current.gang)
        if status.state is GangState.ADMITTED and self._first_admitted_at is None:
            self._first_admitted_at = self._run.settle("admitted.json", Mark(at=status.since or now)).at
        current.audience.pull(self._followed, now)
        # Often at first, so that a short run has a live log, and then rarely, so that a long one has few objects.
        if now - current.saved_at > min(_LONGEST_UNSAVED_S, max(1.0, (now - current.start.at) / 20)):
            current.audience.save(self._followed, now)
            current.saved_at = now
        decision = self._decide(current, status, now)
        if isinstance(decision, Ending) or (decision.doomed and not current.waiting.doomed):
            # This step's own hosts are enough to raise a suspicion, but a verdict needs the word of every host.
            # And once a host has failed, the target may soon delete the others, with their logs.
            current.audience.pull(range(current.gang.hosts), now)
            decision = self._decide(current, status, now)
        if isinstance(decision, Wait):
            current.waiting = decision
            return None
        return _as_entry(decision, status, now)

    def _decide(self, current: _Current, status: GangStatus, now: float) -> Ending | Wait:
        facts = Facts(
            now=now,
            attempt=current.attempt.number,
            started_at=current.start.at,
            first_admitted_at=self._first_admission(),
            status=status,
            views=current.audience.views,
            limits=self._run.spec.limits,
            expectations=self._workload.expectations,
            settle_s=self._target.settle_s,
        )
        return decide(facts)

    def _delete(self, current: _Current) -> None:
        try:
            self._copy_logs(current, range(current.gang.hosts))
        finally:
            self._target.stop(current.gang)
        current.attempt.enter("gone", Mark(at=self._clock()))

    def _copy_logs(self, current: _Current, hosts: Sequence[int]) -> None:
        now = self._clock()
        try:
            current.audience.pull(hosts, now)
        except StoreError:
            raise
        except MeshmarkError as error:  # A log that cannot be read must not keep the hosts running.
            print(f"Some log lines could not be read: {error}", flush=True)
        current.audience.save(hosts, now)

    def _first_admission(self) -> float | None:
        if self._first_admitted_at is None and (mark := self._run.read("admitted.json", Mark)):
            self._first_admitted_at = mark.at
        return self._first_admitted_at

    @cached_property
    def _secrets(self) -> list[str]:
        """The values to keep out of stored logs: those that this step is allowed to read."""
        values = []
        for reference in self._run.spec.secrets.values():
            with suppress(MeshmarkError):
                values.append(resolve_secret(reference, self._run.spec))
        return values


def _as_entry(ending: Ending, status: GangStatus, now: float) -> End:
    return End(
        at=now,
        cause=ending.cause,
        outcome=None if ending.restart else ending.outcome,
        reason=ending.reason + (f" Its last lines:\n{ending.evidence}" if ending.evidence else ""),
        blamed=list(ending.blamed),
        hosts=[
            HostEnd(where=host.where, exit_code=host.exit_code, started_at=host.started_at) for host in status.hosts
        ],
    )
