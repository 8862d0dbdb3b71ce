"""A pipeline on a remote engine, from its submission to its end."""

from signal import Signals

from components.core.outcome import Outcome
from components.store.result import Result
from pipelines.engines.following import Submitted
from pipelines.engines.remote import RemoteEngine
from pipelines.engines.signals import interruptible
from pipelines.engines.stopping import stop_run
from pipelines.engines.submission import submit


class RemotePipeline(Submitted):
    def __init__(self, engine: RemoteEngine, run_id: str, signals: list[Signals]) -> None:
        self._engine = engine
        with interruptible("submitting the run", signals):
            self.run, submission = submit(engine, run_id)
        super().__init__(engine, self.run, submission)

    def close(self, outcome: Outcome, reason: str) -> Result:
        return stop_run(self.run, outcome, reason, self._engine)
