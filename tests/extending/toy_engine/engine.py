"""An engine that calls the steps one after another, in this process."""

import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

from components import kfp_tasks
from components.core.blobs.store import open_blobs
from components.core.outcome import Outcome
from components.spec.target import CloudNeeds
from components.steps.parameters import encode
from components.steps.step_context import close_run
from components.store.run import Run
from pipelines.engines.base import StepsRun


class Toy:
    name, title, steps_run, cloud_needs = "toy", "a toy", StepsRun.HERE, CloudNeeds()

    def __init__(self, spec):
        self.spec = spec

    def missing_settings(self):
        return []

    def start(self, run_id, _signals, **_options):
        self.run = Run.unused(open_blobs(self.spec.results), run_id)
        self.run.open(self.spec)
        return self

    def follow(self, _show, _stopped):
        with redirect_stdout(sys.stderr):
            self._run_steps()
        return Outcome.UNAVAILABLE, "The toy stored no result."

    def _run_steps(self):
        parameters = (encode(self.run.uri("spec.json")), "", "", encode(self.run.id), "toy-1")
        artifact = SimpleNamespace(path="artifact", log_metric=lambda *_: None)
        run = kfp_tasks.plan(*parameters)
        kfp_tasks.build_image(run)
        kfp_tasks.check_ready(run)
        (hosts,) = kfp_tasks.launch(run)
        kfp_tasks.train_host(hosts)
        kfp_tasks.evaluate(run, artifact, artifact, artifact)
        kfp_tasks.clean_up(*parameters, None, artifact)

    def close(self, outcome, reason):
        return close_run(self.run, outcome, reason)
