"""An experiment's folder in the results store: its plan, and the ledger of its trials."""

import itertools
import time
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import Field

from components.core.blobs.base import DamagedError, StoreError
from components.store.attempts import started_attempts
from components.store.experiment_result import ExperimentResult, Kind
from components.store.ledger import Halt, Ledger, RunStart
from components.store.owner import Owner
from components.store.result import FORMAT, Commit, Stored
from components.store.run import Image, Run

# A trial's id is its experiment's with a number, and may have 128 characters.
_KEPT_OF_RUN_ID = 100
_RESUMED = "resumed"
_confirmations: "WeakKeyDictionary[Run, Experiment]" = WeakKeyDictionary()


class Criterion(Stored):
    lower_is_better: bool
    tolerance: float
    is_required: bool = True  # Otherwise it counts only while it looks worse, so that its noise delays no verdict.


class Variant(Stored):
    """What one side, or one commit, runs."""

    spec: dict[str, Any] | None = None  # None for the experiment's own.
    revision: str | None = None
    upload: str | None = None  # The archive of its source, which stands for the revision too.
    image: Image | None = None
    problem: str | None = None  # Why it could not be uploaded or built beforehand.


class Plan(Stored):
    format: int = FORMAT
    kind: Kind
    old: str  # The variant that is A, or good.
    new: str
    variants: dict[str, Variant]
    criteria: dict[str, Criterion]  # By metric.
    commits: list[Commit] = Field(default_factory=list)  # Those that `new` has and `old` lacks, parents first.
    max_pairs: int  # Of one comparison.
    max_trials: int
    max_cost: float | None = None
    nodes: list[str] = Field(default_factory=list)  # Those to ask for. By default the first trial's.
    confirms: str | None = None  # The run whose verdict waits for this.
    notes: list[str] = Field(default_factory=list)
    engine: str | None = None  # The one that it was started on. A confirmation has its run's.
    folder: str | None = None  # The working directory in which it began, if trials depend on that.


class TrialEntry(Stored):
    variant: str


class Experiment(Ledger):
    noun, folder, open_folder = "experiment", "experiments", "open-experiments"
    # The last opened trial that this object saw, with its spec, so that its gang can be found if the store fails later.
    seen_trial: "Trial | None" = None

    @classmethod
    def confirming(cls, run: Run) -> "Experiment":
        """It may not exist. It is the same object each time, and so keeps its `seen_trial`."""
        return _confirmations.setdefault(run, cls(run.blobs, f"confirm-{run.id[-_KEPT_OF_RUN_ID:]}"))

    @cached_property
    def plan(self) -> Plan:
        if (plan := self.read("plan.json", Plan)) is None:
            raise StoreError(f"There is no experiment at {self.uri()}. Every step must see the same results store.")
        return plan

    def result(self) -> ExperimentResult | None:
        return self.read("result.json", ExperimentResult)

    def halted(self) -> Halt | None:
        return super().halted() or (Run(self.blobs, self.plan.confirms).halted() if self.plan.confirms else None)

    def reopen(self, owner: Owner | None) -> None:
        """For a new driver, after the last one has gone. `gc` must not find it open with the last one's ending."""
        self.opening = RunStart(at=time.time(), owner=owner)
        self.blobs.write(self.name("run.json"), self.opening.model_dump_json().encode())
        for part in ("halt.json", "result.json", "progress.json", "engine.json"):
            self.blobs.remove(self.name(part))
        self.blobs.write(self.name(_RESUMED), b"")
        self.blobs.write(f"{self.open_folder}/{self.id}", b"")

    def change_limits(self, *, max_trials: int | None, max_cost: float | None) -> None:
        """While nothing drives it."""
        limits = {"max_trials": max_trials or self.plan.max_trials, "max_cost": max_cost or self.plan.max_cost}
        self.plan = self.plan.model_copy(update=limits)
        self.blobs.write(self.name("plan.json"), self.plan.model_dump_json().encode())

    def trial(self, number: int) -> "Trial | None":
        """They count from 1. Its run may not have been opened yet."""
        entry = self.read(f"trials/{number}.json", TrialEntry)
        return Trial(self, number, entry.variant) if entry else None

    def trials(self) -> list["Trial"]:
        found = map(self.trial, itertools.count(1))
        return [trial for trial in itertools.takewhile(bool, found) if trial]

    def last_trial(self) -> "Trial | None":
        """The last whose run has been opened, and the only one that can be under way."""
        names = (name.removesuffix(".json") for name in self.blobs.children(self.name("trials")))
        newest_first = map(self.trial, sorted((int(name) for name in names if name.isdecimal()), reverse=True))
        if (trial := next((each for each in newest_first if each and each.exists()), None)) is None:
            return None
        with suppress(DamagedError):
            _ = trial.spec
            self.seen_trial = trial
        return trial

    def add_trial(self, number: int, variant: str) -> "Trial":
        return Trial(self, number, self.get_or_create(f"trials/{number}.json", TrialEntry(variant=variant)).variant)


class Trial(Run):
    """A run that also ends when its experiment is told to."""

    def __init__(self, experiment: Experiment, number: int, variant: str) -> None:
        super().__init__(experiment.blobs, f"{experiment.id}-{number}")
        self.experiment, self.number, self.variant = experiment, number, variant

    def halted(self) -> Halt | None:
        return super().halted() or self.experiment.halted()


def experiment_of(ledger: Ledger) -> Experiment | None:
    """The experiment itself, or the one that confirms a run."""
    if isinstance(ledger, Run) and ledger.spec.gate.confirm and Experiment.confirming(ledger).exists():
        return Experiment.confirming(ledger)
    return ledger if isinstance(ledger, Experiment) else None


def driven_as(ledger: Ledger) -> Ledger:
    """The one whose owner or pipeline looks after this one. For a run, that is its confirmation once it is resumed."""
    experiment = experiment_of(ledger)
    return experiment if experiment and experiment.blobs.read(experiment.name(_RESUMED)) is not None else ledger


def latest_run(ledger: Ledger) -> Run | None:
    """The one that may have hosts: a trial, or else the run itself."""
    if experiment := experiment_of(ledger):
        return experiment.last_trial()
    return ledger if isinstance(ledger, Run) else None


def latest_deadline(ledger: Ledger) -> float | None:
    """When its latest hosts must be gone. None until its present driver has launched some."""
    if (run := latest_run(ledger)) is None:
        return ledger.deadline()
    since = driven_as(ledger).opening.at if run is not ledger else 0.0
    return max((start.expires_at for _, start in started_attempts(run) if start.at >= since), default=None)
