"""The folder of a suite's run in the results store: its plan, and the runs of its benchmarks."""

from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Self

from components.core.blobs.base import Blobs, DamagedError, StoreError
from components.core.errors import BadInputError
from components.spec.model import Spec
from components.store.ledger import RUN_ID, Ledger
from components.store.owner import Owner
from components.store.result import FORMAT, Stored
from components.store.run import Image, Run
from components.store.suite_result import SuiteResult

# What a suite's one pipeline takes from the specs, which must agree on it.
SHARED_KEYS = ("results", "engine", "cloud")
_INDEX = "suite-history"
_FOR_BUILDS_S = 24 * 3600.0


class Benchmark(Stored):
    spec: Spec
    owner: str | None = None
    muted_until: date | None = None
    image: Image | None = None  # If it was built before the pipeline started.
    problem: str | None = None  # Why it could not be.


class SuitePlan(Stored):
    format: int = FORMAT
    name: str
    parallel: int
    longest_s: float  # If every benchmark and confirmation reached its limits.
    benchmarks: list[Benchmark]

    @property
    def spec(self) -> Spec:
        """For the pipeline itself."""
        first = self.benchmarks[0].spec
        return Spec(name=self.name, limits=first.limits, **{key: getattr(first, key) for key in SHARED_KEYS})

    def to_bytes(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class Membership(Stored):
    suite: str
    run_id: str


class Suite(Ledger):
    noun, folder, open_folder = "suite run", "suites", "open-suites"

    @classmethod
    def start(cls, blobs: Blobs, own_id: str, plan: SuitePlan, owner: Owner | None = None) -> Self:
        suite = cls(blobs, own_id)
        Run(blobs, f"{suite.id}-{len(plan.benchmarks)}")  # Their ids must be allowed too.
        if not blobs.create(suite.name("plan.json"), plan.to_bytes()) and suite.plan.to_bytes() != plan.to_bytes():
            raise BadInputError(f"The run id {suite.id} is taken by another suite in {blobs.uri()}. Use a new one.")
        suite.plan = plan
        suite.open(plan.spec, owner)
        return suite

    @cached_property
    def plan(self) -> SuitePlan:
        if (plan := self.read("plan.json", SuitePlan)) is None:
            raise StoreError(f"There is no suite run at {self.uri()}. Every step must see the same results store.")
        return plan

    @cached_property
    def runs(self) -> list[Run]:
        """One for each benchmark. It is opened when the benchmark's turn comes."""
        runs = [Run(self.blobs, f"{self.id}-{number}") for number in range(1, len(self.plan.benchmarks) + 1)]
        for run, benchmark in zip(runs, self.plan.benchmarks, strict=True):
            run.spec = benchmark.spec
        return runs

    def open_runs(self) -> list[Run]:
        unfinished = {run.id for run in Run.unfinished(self.blobs)}
        return [run for run in self.runs if run.id in unfinished and run.exists()]

    def result(self) -> SuiteResult | None:
        return self.read("result.json", SuiteResult)

    def deadline(self) -> float:
        return self.opening.at + self.plan.longest_s + _FOR_BUILDS_S

    def record(self) -> None:
        """Enters it among its suite's runs. Entering it again changes nothing."""
        stamp = datetime.fromtimestamp(self.opening.at, UTC).strftime("%Y%m%dT%H%M%S.%fZ")
        self.blobs.create(f"{_INDEX}/{self.plan.name}/{stamp}~{self.id}", b"")


def suite_names(blobs: Blobs) -> list[str]:
    return [name for name in blobs.children(_INDEX) if not name.startswith(".")]


def latest_result(blobs: Blobs, name: str, *, without: str = "") -> SuiteResult | None:
    """Of the suite's runs that have ended. One that is damaged, or has the part `without`, is passed over."""
    ids = (entry.partition("~")[2] for entry in reversed(blobs.children(f"{_INDEX}/{name}")))
    for suite in (Suite(blobs, each) for each in ids if RUN_ID.fullmatch(each)):
        with suppress(DamagedError):
            if not (without and blobs.read(suite.name(without))) and (result := suite.result()):
                return result
    return None
