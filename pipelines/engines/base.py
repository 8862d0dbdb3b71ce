"""What every engine must do. `remote` adds what Vertex and in-cluster KFP have beyond it."""

from collections.abc import Callable
from enum import StrEnum
from signal import Signals
from typing import Protocol

from components.core.blobs.base import Blobs
from components.core.outcome import Outcome
from components.spec.model import Spec
from components.spec.target import CloudNeeds
from components.store.experiment import Experiment, Plan
from components.store.owner import Owner
from components.store.progress import Progress
from components.store.result import Result
from components.store.run import Run
from components.store.suite import Suite, SuitePlan

Ending = tuple[Outcome, str]  # With its reason.
ShowProgress = Callable[[Progress | None], None]


class StepsRun(StrEnum):
    """Where an engine runs the steps, which decides what `meshmark setup` prepares for them."""

    HERE = "here"
    IN_CLUSTER = "in-cluster"  # As pods, behind an API at `engine.endpoint`.
    ON_GOOGLE_CLOUD = "on-google-cloud"


class Followed(Protocol):
    """A pipeline that is under way."""

    def follow(self, show: ShowProgress, stopped: Callable[[], object]) -> Ending:
        """Returns once the pipeline is over or `stopped`, with how the run should end if it has no result by then."""


class Pipeline(Followed, Protocol):
    """A benchmark's."""

    run: Run

    def close(self, outcome: Outcome, reason: str) -> Result:
        """Stops the hosts and the steps, and stores the result."""


class Engine(Protocol):
    """Built from the spec, without touching the network. Methods retry what is transient, and raise MeshmarkError."""

    name: str  # Its key in `registry.ENGINES`.
    title: str
    steps_run: StepsRun
    cloud_needs: CloudNeeds
    spec: Spec

    def missing_settings(self) -> list[str]:
        """What a run on this engine needs and the spec lacks, each with its fix."""

    def start(self, run_id: str, signals: list[Signals], *, verbose: bool) -> Pipeline:
        """Opens the run in the store, and starts the pipeline on it. `signals` are those that ask it to stop."""

    def owner(self) -> Owner | None:
        """This process, if a pipeline ends with it."""

    def prepare_experiment(self, plan: Plan, blobs: Blobs) -> tuple[Spec, Plan]:
        """The spec and the plan as the steps need them. It refuses what cannot work, and opens nothing."""

    def drive(self, experiment: Experiment, *, verbose: bool) -> Followed:
        """Starts the experiment pipeline on one that is open."""

    def start_suite(self, plan: SuitePlan, run_id: str, *, verbose: bool) -> tuple[Suite, Followed]:
        """Opens the suite's run in the store, and starts the suite pipeline on it."""
